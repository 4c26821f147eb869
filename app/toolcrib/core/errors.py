"""Every failure that Toolcrib expects.

ToolcribError         a command prints it and exits
├── ToolError         for the model: status 200, with `ok: false`
│   └── ConfigError   a broken profile or settings file
└── RequestError      for the programmer: an HTTP status
    └── Unavailable   503: nothing was changed, so try again
"""

import difflib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # the reader processes need no pydantic
    from pydantic import ValidationError

NEEDS_LOGIN = "NEEDS_LOGIN"
"""The code of a call that did nothing, since a mount lacks its user's secret or login."""


class ToolcribError(Exception):
    """A failure whose message names the cause and the fix."""


class ToolError(ToolcribError):
    """Raise this in a tool. The model gets `{"error": code, "message": message, **details}`."""

    def __init__(self, code: str, message: str = "", **details: Any) -> None:
        super().__init__(message or code)
        self.code = code
        self.result = {"error": code, **({"message": message} if message else {}), **details}


class ConfigError(ToolError):
    def __init__(self, file: str, line: int, problem: str) -> None:
        super().__init__("UNAVAILABLE", f"{file}:{line}: {problem}")


class RequestError(ToolcribError):
    def __init__(self, status: int, code: str, message: str, retry_after: int = 0) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.retry_after = retry_after


class Unavailable(RequestError):
    def __init__(self, message: str) -> None:
        super().__init__(503, "UNAVAILABLE", message, retry_after=2)


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that this one is most likely a slip for."""
    matches = difflib.get_close_matches(name[:100].lower(), list(known), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    match = nearest(name, known)
    return f" Did you mean '{match}'?" if match else ""


def explain(error: "ValidationError", words: Mapping[str, str] | None = None) -> str:
    """The first few faults, each with its field. Values are left out: one may be a secret."""
    if error.error_count() > 5000:  # pydantic lists all or none, and holds the GIL meanwhile
        return f"{error.error_count():,} values are invalid. Send a few of them, to learn why."
    faults = []
    for fault in error.errors()[:5]:
        why = (words or {}).get(fault["type"], "").format_map(fault.get("ctx", {})) or fault["msg"]
        faults.append((".".join(map(str, fault["loc"]))[:80], why.removeprefix("Value error, ")))
    lines = (f"{field}: {why}" if field else why for field, why in faults)
    return " ".join(line if line.endswith((".", "?")) else f"{line}." for line in lines)
