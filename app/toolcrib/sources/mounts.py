"""What mounted MCP servers and REST APIs share: their settings, secrets and tools' names."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Self
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    model_validator,
)

from toolcrib.core import placeholders
from toolcrib.core.secrets import BLANK, is_secret_name, redact
from toolcrib.sources.variables import expand, variables_in

NAME_CHARS = 64
UNHASHED_CHARS = NAME_CHARS - 7

_LIKE_A_KEY = re.compile(r"[\w+=-]*?(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}[\w+=-]*")
_LIKE_A_WORD = re.compile(r"[A-Za-z]{1,15}|\d{1,9}")
# After an escape, such as \n or %3D, a word starts although a letter or digit stands before it.
_WORD_START = r"(?:(?<![A-Za-z\d])|(?<=\\[nrt])|(?<=%[\dA-F]{2}))"

HeaderValue = Annotated[str, Field(pattern=r"^[ -~]*$"), AfterValidator(placeholders.check)]


class MountSettings(BaseModel):
    """One entry of `mcp_servers` or `apis`. Keys that other programs use are ignored."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    description: str = ""
    prefix: Annotated[str, Field(pattern=r"^([A-Za-z_][A-Za-z0-9_-]{0,39})?$")] | None = None
    headers: dict[str, HeaderValue] = {}
    timeout_seconds: float = Field(60, gt=0, le=3600)
    disabled: bool = False
    _variables: dict[str, str] = {}

    @model_validator(mode="wrap")
    @classmethod
    def _fill_variables(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            return validate(data)
        given = {key: value for key, value in cls.respelled(data).items() if value is not None}
        given = {key: value for key, value in given.items() if key in cls.model_fields}
        own = given["env"] if isinstance(given.get("env"), dict) else ()
        filled = {key: expand(value, own if key == "args" else ()) for key, value in given.items()}
        settings = validate(filled)
        settings._variables = variables_in(given)
        return settings

    @classmethod
    def respelled(cls, entry: dict[str, Any]) -> dict[str, Any]:
        """The entry with other programs' names for its keys changed to ours."""
        return {**entry, "disabled": True} if entry.get("enabled") is False else entry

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
            if is_secret_name(name, or_key=True) or _LIKE_A_KEY.fullmatch(value)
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


def mount_name(key: str) -> str:
    """An entry's key as it stands in tools' names. Gemini wants a letter or _ first."""
    return re.sub(r"^(?=[\d-])", "_", _safe(key))


def prefix_of(name: str, settings: object) -> str:
    """What the mount's tools' names start with, also if its entry is faulty."""
    prefix = settings.prefix if isinstance(settings, MountSettings) else None
    return f"{name}__" if prefix is None else prefix


def tool_names(prefix: str, tools: Iterable[str]) -> dict[str, str]:
    """For each tool, a name that every provider takes. One too long, or a clash, ends in a hash."""
    safe = {tool: _safe(tool) for tool in tools}
    counts = Counter(safe.values())
    names = {}
    for tool, plain in safe.items():
        name = mount_name(prefix + plain)
        if not name or len(name) > NAME_CHARS or (tool != plain and counts[plain] > 1):
            digest = hashlib.sha256(tool.encode(errors="replace")).hexdigest()[:6]
            name = f"{name[:UNHASHED_CHARS]}_{digest}"
        names[tool] = name
    return names


def reaches(patterns: Iterable[str], *prefixes: str) -> bool:
    """Whether one of a profile's patterns could match a name with one of these prefixes."""
    heads = ((re.split(r"[*?[]", pattern)[0], pattern) for pattern in patterns)
    return any(
        head.startswith(prefix) or (head != whole and prefix.startswith(head))
        for head, whole in heads
        for prefix in prefixes
    )


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)
