"""One entry of `mcp_servers`, and the secrets that it holds."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Self
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from pydantic import BaseModel, ConfigDict, Field, model_validator

from toolcrib.core.profile import EnvValue
from toolcrib.core.secrets import BLANK, is_secret_name, redact

MOUNTED_BY = "TOOLCRIB_MOUNTED_BY"
"""In a started server's environment: the home that started it."""

_LIKE_A_KEY = re.compile(r"[\w+=-]*?(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}[\w+=-]*")


class ServerSettings(BaseModel):
    """Other keys are ignored, so that any desktop client's block can be pasted."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    command: str = ""
    args: list[str] = []
    env: dict[str, EnvValue] = {}
    cwd: str = "."
    url: str = ""
    headers: dict[str, Annotated[str, Field(pattern=r"^[ -~]*$")]] = {}
    type: str = ""
    timeout_seconds: float = Field(60, gt=0, le=3600)
    disabled: bool = False

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('Give either "command" or "url"')
        if self.url and not re.match(r"https?://[^/\s]", self.url):
            raise ValueError('"url" must start with http:// or https://')
        return self

    def without_secrets(self, value: Any) -> Any:
        """For results, where blanking a harmless value such as a path would spoil the answer."""
        if isinstance(value, dict):
            return {key: self.without_secrets(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.without_secrets(item) for item in value]
        return _blank(value, self._secrets) if isinstance(value, str) else value

    def without_values(self, text: str) -> str:
        """For the log, which can do without any of the values."""
        values = [self.url, *(value for _, value in self._values())]
        return str(redact(_blank(text, _spellings([*values, *self._secrets]))))

    @cached_property
    def _secrets(self) -> list[str]:
        return _spellings(
            value
            for name, value in self._values()
            if is_secret_name(name, or_key=True) or _LIKE_A_KEY.fullmatch(value)
        )

    def _values(self) -> Iterator[tuple[str, str]]:
        """Each value with its name, and the parts of it that could turn up alone."""
        for name, value in [*self.env.items(), *self.headers.items()]:
            yield name, value
            if name.lower().endswith("authorization"):
                yield name, value.rpartition(" ")[2]
        for flag, value in pairwise(part for each in self.args for part in each.split("=", 1)):
            if is_secret_name(flag, or_key=True):
                yield flag, value
        for address in [self.url, *self.env.values(), *self.args]:
            with suppress(ValueError):
                if (parts := urlsplit(address)).netloc:
                    yield "password", parts.password or ""
                    yield "user", parts.username or ""
                    yield from parse_qsl(parts.query)
                    steps = parts.path.split("/")
                    yield from (("", step) for step in steps if _LIKE_A_KEY.fullmatch(step))


def _spellings(values: Iterable[str]) -> list[str]:
    """Longest first, so that no part of one is left standing."""
    forms = {
        form
        for value in values
        for form in (value, json.dumps(value)[1:-1], quote(value, safe=""), unquote(value))
    }
    # USE_AUTH=true is no secret, and blanking it would spoil any JSON.
    kept = (form for form in forms if len(form) >= 4 and form.lower() not in ("true", "false"))
    return sorted(kept, key=len, reverse=True)


def _blank(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, BLANK)
    return text
