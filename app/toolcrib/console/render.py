"""Rendering templates. What agents wrote is escaped, and invisible characters are spelled out."""

import json
import re
from functools import cache
from importlib.metadata import version
from typing import Any
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader
from markupsafe import Markup, escape

from toolcrib.console.outcomes import outcome
from toolcrib.core.home import PACKAGE
from toolcrib.core.jsontext import as_text
from toolcrib.db.rows import digest

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# Controls, marks that reorder text, and zero-width characters, but not the CR of a CRLF.
# One character class scans several times faster than an alternation.
_INVISIBLE = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2069\ufeff\ud800-\udfff"
    "\U000e0000-\U000e007f](?<!\r(?=\n))"
)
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
        "typed_json": _typed_json,
        "outcome": outcome,
        "pretty": _pretty,
        "number": "{:,}".format,
        "options": lambda names: [(name, name) for name in names],
    }
    return templates


def _visible(value: Any) -> Any:
    # Not isinstance: a template's own markup is a subclass of str.
    if type(value) is str:
        return _INVISIBLE.sub(lambda char: f"⟨U+{ord(char[0]):04X}⟩", value)
    return "" if value is None else value


def _editable(text: str) -> Markup:
    """Text for a form's field, with invisible characters left in: it is sent back and saved."""
    return escape(as_text(text))


def _typed_json(value: Any) -> str:
    """JSON to edit. Invisible characters are escapes, so they show and are still sent back."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return _INVISIBLE.sub(lambda char: json.dumps(char[0])[1:-1], text)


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
