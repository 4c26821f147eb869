"""The entries of `mcp_servers` and `apis`, and which of their values are secrets."""

import logging
import re
from base64 import b64encode
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    model_validator,
)

from toolcrib.auth.settings import LOOPBACK
from toolcrib.core import placeholders
from toolcrib.core.config import StrictModel
from toolcrib.core.errors import ConfigError
from toolcrib.core.profile import EnvValue, Network
from toolcrib.core.secrets import Secrets, is_secret_name, redact
from toolcrib.core.settings import Settings
from toolcrib.core.variables import expand, variables_in

log = logging.getLogger(__name__)

MOUNTED_BY = "TOOLCRIB_MOUNTED_BY"
"""In a started server's environment: the home that started it."""

HeaderValue = Annotated[str, Field(pattern=r"^[ -~]*$")]
_EXCHANGE_KEYS = ("token_url", "audience", "client_id", "client_secret", "scopes")


def _no_placeholder(text: str) -> str:
    """Taken as text, `/data/{user}` would be one folder for all users."""
    for name in placeholders.PLACEHOLDER.findall(text):
        if name.partition(".")[0] in ("secret", *placeholders.VALUES):
            raise ValueError(f'{{{name}}} is filled only in "headers" and "env"')
    return text


def _web_address(text: str) -> str:
    if text and not re.match(r"https?://[^/\s]", text):
        raise ValueError("This must be a URL that starts with http:// or https://")
    return text


_FIXED = AfterValidator(_no_placeholder)
WebAddress = Annotated[str, _FIXED, AfterValidator(_web_address)]


class OAuth(StrictModel):
    """A mount's login, where the server's own metadata is not enough."""

    per_user: bool = False
    """Each user logs in for themselves. Otherwise all share the login of `toolcrib login`."""
    client_id: str = ""
    """Of a client that you registered, where the server lets none register itself."""
    client_secret: str | None = None
    """That client's secret."""
    issuer: str | None = None
    """The authorization server that `client_id` is registered with."""
    redirect_uri: str | None = None
    """Where a login ends: a loopback address, or with `per_user` your application's page."""
    scopes: list[str] | None = None
    """Asked for in place of those that the server suggests."""
    authorize_url: WebAddress = ""
    """An API's login page."""
    token_url: WebAddress = ""
    """Where an API's tokens, or exchanged ones, come from."""
    audience: str = ""
    """Whom an exchanged token is for."""

    if_blank = {"per_user": ""}

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.client_id and not (self.issuer or self.token_url):
            raise ValueError('With "client_id", give the "issuer" that it is registered with')
        for url in filter(None, [self.authorize_url, self.token_url]):
            if url.startswith("http:") and urlsplit(url).hostname not in LOOPBACK:
                raise ValueError('"authorize_url" and "token_url" must start with https://')
        return self


class MountSettings(StrictModel):
    """What an MCP server's entry and an API's share."""

    kind: ClassVar[str]
    if_blank = {"enabled": "", "disabled": "", "auth": ""}

    description: str = ""
    """Put before each tool's description."""
    prefix: Annotated[str, Field(pattern=r"^([A-Za-z_][A-Za-z0-9_-]{0,39})?$")] | None = None
    """What its tools' and prompts' names start with, in place of `<mount>__`. May be empty."""
    headers: dict[str, HeaderValue] = {}
    """Sent with each request. May hold `{user}`, `{group}`, `{conversation}`, `{secret.NAME}`."""
    oauth: OAuth = OAuth()
    """Its login."""
    auth: Literal["exchange"] | None = None
    """Exchanges the caller's JWT for the mount's token, at `token_url` (RFC 8693)."""
    timeout_seconds: float = Field(60, gt=0, le=3600)
    """How long a call may take."""
    enabled: bool = True
    """`false` turns the mount off. Profiles may still name its tools."""
    disabled: bool = False
    """The opposite of `enabled`, as desktop clients write it."""
    _variables: dict[str, str] = {}

    @model_validator(mode="wrap")
    @classmethod
    def _fill_variables(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            return validate(data)
        data = cls.respelled(data)
        if data.get("auth") and isinstance(oauth := data.get("oauth", {}), dict):
            oauth = oauth | {key: data[key] for key in _EXCHANGE_KEYS if key in data}
            data = {k: v for k, v in data.items() if k not in _EXCHANGE_KEYS} | {"oauth": oauth}
        ours = {key: value for key, value in data.items() if key in cls.model_fields}
        placeholders.check([ours.get("headers"), ours.get("env")], in_mount=True)
        own = ours["env"] if isinstance(ours.get("env"), dict) else ()
        filled = {key: expand(value, own if key == "args" else ()) for key, value in ours.items()}
        settings = validate(data | filled)
        settings._variables = variables_in(ours)
        return settings

    @model_validator(mode="after")
    def _has_one_login(self) -> Self:
        given = self.oauth
        if self.auth and (given.per_user or not (given.token_url and given.audience)):
            raise ValueError('An exchange needs "token_url" and "audience", and no "per_user"')
        if self.has_users_token and self.has_authorization:
            raise ValueError("Remove the Authorization header: each user's token goes there")
        return self

    @classmethod
    def respelled(cls, entry: dict[str, Any]) -> dict[str, Any]:
        """The entry with other programs' names for its keys changed to ours."""
        return entry

    @property
    def is_on(self) -> bool:
        return self.enabled and not self.disabled

    @property
    def has_users_token(self) -> bool:
        return self.oauth.per_user or self.auth is not None

    @property
    def has_authorization(self) -> bool:
        return "authorization" in map(str.lower, self.headers)

    @cached_property
    def secret_names(self) -> list[str]:
        """Those of its `{secret.NAME}` placeholders."""
        found = placeholders.IN_MOUNT.findall(" ".join(self.templates()))
        return sorted({secret for _, secret in found if secret})

    @property
    def has_secrets(self) -> bool:
        """Whether it gets any, be they a user's or the operator's."""
        values = [value for _, value in self.named_values()]
        return bool(self.secret_names) or self.without_secrets(values) != values

    @cached_property
    def is_personal(self) -> bool:
        """Whether it gets a user's secret or login, so that no two users may share it."""
        return bool(self.secret_names) or self.has_users_token

    def templates(self) -> list[str]:
        """The values that may hold placeholders."""
        return list(self.headers.values())

    def named_values(self) -> Iterator[tuple[str, str]]:
        """The values that are secrets if their names, or their looks, say so."""
        yield from self.headers.items()
        yield from self._variables.items()
        yield "secret", self.oauth.client_secret or ""

    def describe(self, tool: str) -> str:
        """A tool's description, after that of its server or API."""
        return "\n".join(filter(None, [self.description, self.without_secrets(tool)]))

    def without_secrets(self, value: Any) -> Any:
        """For results, where blanking a harmless value such as a path would spoil the answer."""
        return self._secrets.blank(value)

    def without_values(self, text: str) -> str:
        """For the log, which can do without any of the values."""
        every = Secrets(value for _, value in self.named_values())
        return str(redact(self._secrets.blank(every.blank(text))))

    @cached_property
    def _secrets(self) -> Secrets:
        return Secrets.among(self.named_values())


def _in_url(url: str) -> Iterator[tuple[str, str]]:
    """The URL, and its login as HTTP Basic sends it."""
    yield "", url
    if login := re.match(r"https?://([^/:]*):?([^/]*)@", url):
        yield "password", b64encode(unquote(f"{login[1]}:{login[2]}").encode()).decode()


_OTHER_NAMES = {"serverUrl": "url", "httpUrl": "url", "transport": "type", "transportType": "type"}
_TOOL_FILTERS = {"disabledTools": [], "excludeTools": [], "includeTools": None, "tools": ["*"]}
"""Desktop clients' lists of tools, each with the value that restricts nothing."""


class SandboxSettings(StrictModel):
    """What a started server may reach, beside its own program, HOME and TMPDIR."""

    network: Network = False
    """Nothing, everything, `"public"` for what the address guard passes, or a list of hosts."""
    read: list[Annotated[str, Field(min_length=1), _FIXED]] = []
    """Files and folders that it may read."""
    write: list[Annotated[str, Field(min_length=1), _FIXED]] = []
    """Files and folders that it may read and change."""


def _sandbox(given: Any) -> Any:
    """Checked here, so that a fault names its key, and not each member of the union."""
    return (
        given if given is False else SandboxSettings.model_validate({} if given is True else given)
    )


class ServerSettings(MountSettings):
    """One entry of `mcp_servers`, in our spelling or a desktop client's."""

    kind = "MCP server"
    if_blank = MountSettings.if_blank | {"sandbox": {}}
    ignored_keys = frozenset(
        {"alwaysAllow", "autoApprove", "trust", "timeout", "networkTimeout", "watchPaths", "dev"}
        | {"name", "icon", "source", "gallery", "version", *_TOOL_FILTERS}
    )

    command: str = ""
    """A program that speaks MCP over stdio."""
    args: list[Annotated[str, _FIXED]] = []
    """Its arguments. A `${VAR}` that `env` sets is left alone."""
    env: dict[str, EnvValue] = {}
    """Its environment, beside `PATH`. Placeholders are filled as in `headers`."""
    cwd: Annotated[str, _FIXED] = ""
    """Where it runs, in place of the home or of its own `HOME`."""
    sandbox: Annotated[SandboxSettings | Literal[False] | None, BeforeValidator(_sandbox)] = None
    """Confines the program. Unset, only users' instances are confined; `false` confines none."""
    shared: bool = False
    """Lets all users share one process or session."""
    max_instances: int = Field(20, ge=1, le=10_000)
    """How many users' instances a worker runs. The longest idle one makes room."""
    idle_seconds: float = Field(600, gt=0)
    """How long a user's instance lasts without a call."""
    url: WebAddress = ""
    """In place of `command`, a server over HTTP."""
    type: str = ""
    """`sse` for the older HTTP+SSE transport, or `http`. Unset, it is detected."""
    protocol: Literal["auto", "legacy"] = "auto"
    """`legacy` skips 2026-07-28, which saves 10 s where a server ignores unknown requests."""

    @classmethod
    def respelled(cls, entry: dict[str, Any]) -> dict[str, Any]:
        for key, harmless in _TOOL_FILTERS.items():
            if entry.get(key, harmless) != harmless:
                raise ValueError(f'Remove "{key}", and limit the tools in profiles\' allowed_tools')
        return {_OTHER_NAMES.get(key, key): value for key, value in entry.items()}

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('Give either "command" or "url"')
        if self.url and self.sandbox:
            raise ValueError('Only a "command" can have a "sandbox"')
        if self.command and self.has_users_token:
            raise ValueError('A program has no login. Give it a {secret.NAME} in "env"')
        return self

    @cached_property
    def is_personal(self) -> bool:
        """A process has one environment, so a placeholder there is one caller's."""
        return super().is_personal or any(map(placeholders.IN_MOUNT.search, self.env.values()))

    def templates(self) -> list[str]:
        return [*super().templates(), *self.env.values()]

    def named_values(self) -> Iterator[tuple[str, str]]:
        yield from super().named_values()
        yield from _in_url(self.url)
        yield from self.env.items()
        yield from (("", each) for each in self.args if "://" in each)
        for flag, value in pairwise(part for each in self.args for part in each.split("=", 1)):
            if is_secret_name(flag):
                yield flag, value


class ApiSettings(MountSettings):
    """One entry of `apis`."""

    kind = "API"

    openapi: Annotated[str, Field(min_length=1), _FIXED]
    """An OpenAPI 3 document: a URL, or a file in the home, outside `workspaces/`."""
    base_url: WebAddress = ""
    """What each path is added to, in place of the document's first server."""

    @model_validator(mode="after")
    def _has_a_document(self) -> Self:
        _web_address(self.document_url)
        given = self.oauth
        is_whole = given.per_user and given.authorize_url and given.token_url and given.client_id
        if given.model_fields_set and not (self.auth or is_whole):
            raise ValueError(
                '"oauth" needs "per_user": true, authorize_url, token_url and client_id'
            )
        return self

    @property
    def document_url(self) -> str:
        """Empty if the document is a file."""
        return self.openapi if "://" in self.openapi else ""

    def named_values(self) -> Iterator[tuple[str, str]]:
        yield from super().named_values()
        yield from _in_url(self.document_url)
        yield from _in_url(self.base_url)
        # An API may echo a header, so a variable in one counts as a token under any name.
        for value in self._variables.values():
            if any(value in header for header in self.headers.values()):
                yield "token", value


BLOCKS: dict[str, type[MountSettings]] = {
    **dict.fromkeys(("mcp_servers", "mcpServers", "servers"), ServerSettings),
    "apis": ApiSettings,
}


class Entry(NamedTuple):
    """A mount as the settings name it."""

    kind: str
    prefix: str
    settings: MountSettings | ConfigError


def read_entries(document: Settings) -> dict[str, Entry]:
    """The entries by name. Each is checked alone, so that a fault stops only one."""
    entries: dict[str, Entry] = {}
    for key, model in BLOCKS.items():
        block = document.data.get(key)
        # A block that is no mapping is reported as one faulty entry.
        for given in sorted(block) if isinstance(block, dict) else [key] if block else []:
            name = safe_name(given)
            try:
                if name in entries:
                    raise document.source.fault([key, given], f"Two mounts are called '{name}'.")
                settings = document.section(model, key, given)
                prefix = f"{name}__" if settings.prefix is None else settings.prefix
                entries[name] = Entry(model.kind, prefix, settings)
            except ConfigError as fault:
                log.error("%s", fault)
                entries[name] = Entry(model.kind, f"{name}__", fault)
    return entries


def safe_name(text: str) -> str:
    """The text as every provider takes it in a tool's name. Gemini wants a letter or _ first."""
    return re.sub(r"^(?=[\d-])|[^A-Za-z0-9_-]", "_", text)
