"""The entries of `mcp_servers` and `apis`, and which of their values are secrets."""

import json
import logging
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from pydantic import AfterValidator, Field, ModelWrapValidatorHandler, model_validator

from toolcrib.core import placeholders
from toolcrib.core.config import StrictModel
from toolcrib.core.errors import ConfigError
from toolcrib.core.profile import EnvValue
from toolcrib.core.secrets import BLANK, is_secret_name, redact
from toolcrib.core.settings import Document
from toolcrib.sources.variables import expand, variables_in

log = logging.getLogger(__name__)

MOUNTED_BY = "TOOLCRIB_MOUNTED_BY"
"""In a started server's environment: the home that started it."""

_LIKE_A_KEY = re.compile(r"[\w+=-]*?(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}[\w+=-]*")
_LIKE_A_WORD = re.compile(r"[A-Za-z]{1,15}|\d{1,9}")
# After an escape, such as \n or %3D, a word starts although a letter or digit stands before it.
_WORD_START = r"(?:(?<![A-Za-z\d])|(?<=\\[nrt])|(?<=%[\dA-F]{2}))"

HeaderValue = Annotated[str, Field(pattern=r"^[ -~]*$"), AfterValidator(placeholders.check)]


def _no_placeholder(text: str) -> str:
    """Taken as text, `/data/{user}` would be one folder for all users."""
    for name in placeholders.PLACEHOLDER.findall(text):
        if name.partition(".")[0] in placeholders.VALUES:
            raise ValueError(f'{{{name}}} is filled only in "headers"')
    return text


def _web_address(text: str) -> str:
    if text and not re.match(r"https?://[^/\s]", text):
        raise ValueError("This must be a URL that starts with http:// or https://")
    return text


_FIXED = AfterValidator(_no_placeholder)
WebAddress = Annotated[str, _FIXED, AfterValidator(_web_address)]


class MountSettings(StrictModel):
    """What an MCP server's entry and an API's share."""

    kind: ClassVar[str]
    if_blank = {"enabled": "", "disabled": ""}

    description: str = ""
    prefix: Annotated[str, Field(pattern=r"^([A-Za-z_][A-Za-z0-9_-]{0,39})?$")] | None = None
    headers: dict[str, HeaderValue] = {}
    timeout_seconds: float = Field(60, gt=0, le=3600)
    enabled: bool = True
    disabled: bool = False
    _variables: dict[str, str] = {}

    @model_validator(mode="wrap")
    @classmethod
    def _fill_variables(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            return validate(data)
        data = cls.respelled(data)
        ours = {key: value for key, value in data.items() if key in cls.model_fields}
        own = ours["env"] if isinstance(ours.get("env"), dict) else ()
        filled = {key: expand(value, own if key == "args" else ()) for key, value in ours.items()}
        settings = validate(data | filled)
        settings._variables = variables_in(ours)
        return settings

    @classmethod
    def respelled(cls, entry: dict[str, Any]) -> dict[str, Any]:
        """The entry with other programs' names for its keys changed to ours."""
        return entry

    @property
    def is_on(self) -> bool:
        return self.enabled and not self.disabled

    def addresses(self) -> Iterable[str]:
        """The values that may be URLs with a secret in them."""
        return ()

    def named_values(self) -> Iterable[tuple[str, str]]:
        """More values that are secrets if their names, or their looks, say so."""
        return ()

    def describe(self, tool: str) -> str:
        """A tool's description, after that of its server or API."""
        return "\n".join(filter(None, [self.description, self.without_secrets(tool)]))

    def without_secrets(self, value: Any) -> Any:
        """For results, where blanking a harmless value such as a path would spoil the answer."""
        return self._secrets.blank(value)

    def without_values(self, text: str) -> str:
        """For the log, which can do without any of the values."""
        urls = (address for address in self.addresses() if "://" in address)
        values = Secrets([*urls, *(value for _, value in self._values())])
        return str(redact(values.blank(text)))

    @cached_property
    def _secrets(self) -> "Secrets":
        return Secrets(
            value
            for name, value in self._values()
            if is_secret_name(name) or _LIKE_A_KEY.fullmatch(value)
        )

    def _values(self) -> Iterator[tuple[str, str]]:
        """Each value with its name, and the parts of it that could turn up alone."""
        for name, value in [*self.headers.items(), *self._variables.items(), *self.named_values()]:
            yield name, value
            if name.lower().endswith("authorization"):
                yield name, value.rpartition(" ")[2]
        for address in self.addresses():
            with suppress(ValueError):
                if (parts := urlsplit(address)).netloc:
                    # As in postgres://postgres:postgres@db, a password that the URL shows anyway
                    # is hidden only in its place.
                    shown = parts.password in (parts.scheme, parts.username, parts.hostname)
                    yield "password", f":{parts.password}@" if shown else parts.password or ""
                    yield "user", parts.username or ""
                    if parts.username:
                        login = unquote(f"{parts.username}:{parts.password or ''}")
                        yield "password", b64encode(login.encode()).decode()  # as HTTP Basic
                    yield from parse_qsl(parts.query)
                    steps = parts.path.split("/")
                    yield from (("", step) for step in steps if _LIKE_A_KEY.fullmatch(step))


class Secrets:
    """Values to blank, as they are and as JSON or a URL would spell them."""

    def __init__(self, values: Iterable[str]) -> None:
        forms = {
            form
            for value in values
            for form in (value, json.dumps(value)[1:-1], quote(value, safe=""), unquote(value))
        }
        # USE_AUTH=true is no secret, and blanking it would spoil any JSON.
        kept = (form for form in forms if len(form) >= 4 and form.lower() not in ("true", "false"))
        self._longest_first = sorted(kept, key=len, reverse=True)

    def blank(self, value: Any) -> Any:
        """A JSON value without them. One that is a word or a number stays inside a longer one."""
        if not self._longest_first:
            return value
        if isinstance(value, dict):
            return {key: self.blank(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.blank(item) for item in value]
        for secret in self._longest_first if isinstance(value, str) else ():
            if secret in value and _LIKE_A_WORD.fullmatch(secret):
                value = re.sub(rf"{_WORD_START}{secret}(?![A-Za-z\d])", BLANK, value)
            else:
                value = value.replace(secret, BLANK)
        return value


class OAuth(StrictModel):
    """For `toolcrib login`, where the server's own metadata is not enough."""

    client_id: str = ""
    client_secret: str | None = None
    issuer: str | None = None
    redirect_uri: str | None = None
    scopes: list[str] | None = None

    @model_validator(mode="after")
    def _client_has_issuer(self) -> Self:
        if self.client_id and not self.issuer:
            raise ValueError('With "client_id", give the "issuer" that it is registered with')
        return self


_OTHER_NAMES = {"serverUrl": "url", "httpUrl": "url", "transport": "type", "transportType": "type"}
_TOOL_FILTERS = {"disabledTools": [], "excludeTools": [], "includeTools": None, "tools": ["*"]}
"""Desktop clients' lists of tools, each with the value that restricts nothing."""


class ServerSettings(MountSettings):
    """One entry of `mcp_servers`, in our spelling or a desktop client's."""

    kind = "MCP server"
    ignored_keys = frozenset(
        {"alwaysAllow", "autoApprove", "trust", "timeout", "networkTimeout", "watchPaths", "dev"}
        | {"name", "icon", "source", "gallery", "version", *_TOOL_FILTERS}
    )

    command: str = ""
    args: list[Annotated[str, _FIXED]] = []
    env: dict[str, Annotated[EnvValue, _FIXED]] = {}
    cwd: Annotated[str, _FIXED] = "."
    url: WebAddress = ""
    type: str = ""
    protocol: Literal["auto", "legacy"] = "auto"
    oauth: OAuth = OAuth()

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
        return self

    def addresses(self) -> list[str]:
        return [self.url, *self.env.values(), *self.args]

    def named_values(self) -> Iterator[tuple[str, str]]:
        yield from self.env.items()
        yield "secret", self.oauth.client_secret or ""
        for flag, value in pairwise(part for each in self.args for part in each.split("=", 1)):
            if is_secret_name(flag):
                yield flag, value


class ApiSettings(MountSettings):
    """One entry of `apis`."""

    kind = "API"

    openapi: Annotated[str, Field(min_length=1), _FIXED]
    base_url: WebAddress = ""

    @model_validator(mode="after")
    def _has_a_document(self) -> Self:
        _web_address(self.document_url)
        return self

    @property
    def document_url(self) -> str:
        """Empty if the document is a file."""
        return self.openapi if "://" in self.openapi else ""

    def addresses(self) -> Iterable[str]:
        return self.openapi, self.base_url

    def named_values(self) -> Iterator[tuple[str, str]]:
        """An API may echo a header, so a variable in one is a secret under any name."""
        for value in self._variables.values():
            if any(value in header for header in self.headers.values()):
                yield "secret", value


BLOCKS: dict[str, type[MountSettings]] = {
    **dict.fromkeys(("mcp_servers", "mcpServers", "servers"), ServerSettings),
    "apis": ApiSettings,
}


class Entry(NamedTuple):
    """A mount as the settings name it."""

    kind: str
    prefix: str
    settings: MountSettings | ConfigError


def read_entries(document: Document) -> dict[str, Entry]:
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
