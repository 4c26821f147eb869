"""Rendering templates. What agents wrote is escaped, and invisible characters are spelled out."""

import json
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader
from markupsafe import Markup, escape

from toolcrib.core.home import PACKAGE
from toolcrib.core.jsontext import INVISIBLE, as_text, readable
from toolcrib.db.rows import digest

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def base_of(request: Request) -> str:
    return f"{request.scope.get('root_path', '')}/console"


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    return HTMLResponse(markup(request, template, **values), status, HEADERS)


def markup(request: Request, template: str, /, **values: Any) -> Markup:
    """A template from the console's own folder, or from a feature's `templates/`."""

    def link(path: str, /, **query: Any) -> str:
        given = {name: value for name, value in query.items() if value not in (None, "")}
        tail = f"?{urlencode(given, errors='replace')}" if given else ""
        return base_of(request) + path + tail

    page = _templates().get_template(f"{template}.html")
    return Markup(page.render(link=link, **values))


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(sorted(PACKAGE.glob("**/templates"))),
        autoescape=True,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"version": version("toolcrib"), "pictures": PICTURES}
    templates.filters |= {
        "digest": digest,
        "editable": _editable,
        "gist": gist,
        "typed_json": readable,
        "outcome": outcome,
        "pretty": _pretty,
        "number": "{:,}".format,
        "options": lambda names: [(name, name) for name in names],
    }
    return templates


def _visible(value: Any) -> Any:
    # Not isinstance: a template's own markup is a subclass of str.
    if type(value) is str:
        return INVISIBLE.sub(lambda char: f"⟨U+{ord(char[0]):04X}⟩", value)
    return "" if value is None else value


def _editable(text: str) -> Markup:
    """Text for a form's field, with invisible characters left in: it is sent back and saved."""
    return escape(as_text(text))


def _pretty(value: Any) -> str:
    if isinstance(value, str):
        return value
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= 80 else json.dumps(value, indent=2, ensure_ascii=False)


def gist(arguments: Any) -> str:
    """A call's arguments, for one line of a list."""
    if isinstance(arguments, dict):
        shown = (as_text(value)[:160] for name, value in arguments.items() if name != "action")
        return " · ".join(shown)[:160]
    return "" if arguments is None else as_text(arguments)[:160]


class Outcome(NamedTuple):
    label: str
    tone: str = ""


_OF_STATE = {
    "pending_approval": Outcome("held", "warn"),
    "unknown": Outcome("unknown", "bad"),
}
_OF_ERROR = {
    "TOOL_NOT_ALLOWED": Outcome("denied", "warn"),
    "PERMISSION_DENIED": Outcome("denied", "warn"),
    "STASIS": Outcome("denied", "warn"),
    "RATE_LIMITED": Outcome("limited", "warn"),
    "SKIPPED": Outcome("skipped"),
    "OUTCOME_UNKNOWN": Outcome("unknown", "bad"),
}
# A call can succeed, as far as the model is told, and yet not do what it was made for.
_OF_STATUS = {
    "partial": Outcome("partial", "warn"),
    "awaiting_confirmation": Outcome("not sent"),
    "pending_approval": Outcome("repeat"),
}


def outcome(call: dict[str, Any]) -> Outcome:
    """`call` is a call's record, as the operator's routes give it."""
    result = call.get("result")
    result = result if isinstance(result, dict) else {}
    if call["state"] != "done":
        return _OF_STATE.get(call["state"], Outcome(call["state"]))
    if not call["ok"]:
        return _OF_ERROR.get(str(result.get("error")), Outcome("failed", "bad"))
    if result.get("timed_out") is True:
        return Outcome("timed out", "warn")
    if type(code := result.get("exit_code")) is int and code:
        return Outcome(f"exit {code}", "warn")
    return _OF_STATUS.get(str(result.get("status")), Outcome("ok", "good"))
