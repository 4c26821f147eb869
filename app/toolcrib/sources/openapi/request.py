"""Builds the HTTP request for a call. No argument can leave its own place in it."""

import re
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatch
from typing import Any
from urllib.parse import quote

import httpx

from toolcrib.core.jsontext import as_text, dumps
from toolcrib.sources.openapi.operations import FORM, MULTIPART, VARIABLE, Operation, Place, is_json
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.result import File

MAX_URL_CHARS = 60_000
MAX_PATH_VALUE_CHARS = 1024

Pairs = list[tuple[str, str]]
Given = list[tuple[Place, Any]]

_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "|"}


def build_request(
    operation: Operation, arguments: dict[str, Any], headers: Mapping[str, str]
) -> httpx.Request:
    """Raises ToolError for an argument that cannot be sent. The given headers win."""
    given: dict[str, Given] = {}
    for name, value in arguments.items():
        place = operation.places.get(name) or Place("body", name, {})
        if value is not None or place.part in ("path", "body", "whole"):
            given.setdefault(place.part, []).append((place, value))
    base = operation.base
    taken = {
        *base.params,
        *(each.name for each in operation.places.values() if each.part == "query"),
    }
    query = "&".join(filter(None, [base.query.decode(), _query(given.get("query", []), taken)]))
    target = base.raw_path.decode().partition("?")[0].rstrip("/") + path_of(operation, arguments)
    if len(target) + len(query) > MAX_URL_CHARS:
        raise invalid(f"These arguments make a URL of over {MAX_URL_CHARS} characters. Send less.")
    url = base.copy_with(raw_path=f"{target}?{query}".removesuffix("?").encode(), fragment=None)
    sent = httpx.Headers({place.name: _header(place, v) for place, v in given.get("header", [])})
    sent.update(headers)
    if cookies := [f"{at.name}={_joined(at, v, _escape)}" for at, v in given.get("cookie", [])]:
        sent["Cookie"] = "; ".join([*sent.get_list("Cookie"), *cookies])
    return httpx.Request(operation.method, url, headers=sent, **_body(operation, given, sent))


def path_of(operation: Operation, arguments: dict[str, Any]) -> str:
    def filled(name: str) -> str:
        place, value = operation.places[name], arguments.get(name)
        if len(text := _joined(place, value, str)) > MAX_PATH_VALUE_CHARS:
            raise invalid(f"{name}: this may have {MAX_PATH_VALUE_CHARS} characters.")
        pieces = re.split(r"[/\\]", text)
        # Some servers and proxies decode %2F before they resolve the dots.
        if value is None or pieces == [""] or {".", ".."} & set(pieces):
            raise invalid(f"{name}: this is part of a path, so it cannot be empty, '.' or '..'.")
        lead = {"label": ".", "matrix": f";{_escape(name)}="}.get(place.style, "")
        if place.style == "matrix" and place.explode and isinstance(value, dict):
            lead = ";"
        between = lead if lead and place.explode else ","
        return lead + _joined(place, value, _escape, between)

    pieces = VARIABLE.split(operation.path)
    return "".join(
        filled(piece) if at % 2 else quote(piece, safe="/%:@!$&'()*+,;=")
        for at, piece in enumerate(pieces)
    )


def _escape(text: str) -> str:
    return quote(text, safe="", errors="replace")


def _joined(place: Place, value: Any, escape: Callable[[str], str], between: str = ",") -> str:
    """A value in OpenAPI's simple style."""
    if place.style == "json":
        items = [escape(dumps(value))]
    elif isinstance(value, dict):
        link = "=" if place.explode else between
        items = [f"{escape(key)}{link}{escape(as_text(item))}" for key, item in value.items()]
    else:
        items = [escape(as_text(item)) for item in _items(value)]
    return between.join(items)


def _header(place: Place, value: Any) -> str:
    if not re.fullmatch(r"[ -~]*", text := _joined(place, value, str)):
        raise invalid(f"{place.name}: this is a header, so it takes only one line of ASCII.")
    return text.strip()


def _query(given: Given, taken: set[str]) -> str:
    """A query string, or a form. Its values are escaped, and its delimiters are not."""
    pairs: Pairs = []
    for place, value in given:
        is_nested = place.part == "body" and isinstance(value, dict)
        if place.style == "deepObject" or (is_nested and place.style != "json"):
            pairs += [(name, _escape(text)) for name, text in _bracketed(place.name, value)]
        elif place.style == "json" or not place.explode or not isinstance(value, dict | list):
            text = _joined(place, value, _escape, _DELIMITERS.get(place.style, ","))
            pairs.append((place.name, "" if value is None else text))
        elif isinstance(value, dict):
            if clash := {key.partition("[")[0] for key in value} & (taken - {place.name}):
                raise invalid(f"{place.name}: '{min(clash)}' is a parameter of its own.")
            pairs += [pair for key, item in value.items() for pair in _repeated(key, item)]
        else:
            pairs += _repeated(place.name, value)
    return "&".join(f"{_escape(name)}={value}" for name, value in pairs)


def _repeated(name: str, value: Any) -> Pairs:
    return [(name, _escape(_text(item))) for item in _items(value) or [None]]


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """As Stripe, Rails and PHP read nested values: `items[0][price]=5`. Nothing is escaped."""
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}[{key}]", item)
    else:
        yield name, _text(value)


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _text(value: Any) -> str:
    """An empty value is sent as empty. Left out, it would clear or filter nothing."""
    return "" if value in (None, [], {}) else as_text(value)


def _body(operation: Operation, given: dict[str, Given], headers: httpx.Headers) -> dict[str, Any]:
    """The keyword arguments that give httpx the body. It also sets the content type."""
    media_type, fields = operation.media_type, given.get("body", [])
    if not (fields or "whole" in given or (media_type and operation.needs_body)):
        return {}
    value = given["whole"][0][1] if "whole" in given else {at.name: v for at, v in fields}
    if "whole" in given and isinstance(value, dict):
        fields = [(Place("body", name, {}), item) for name, item in value.items()]
    if media_type.startswith(MULTIPART):
        headers.pop("Content-Type", None)  # httpx adds the boundary
        return {"files": [*_parts(fields)]}
    if isinstance(value, File):
        headers.setdefault("Content-Type", value.media_type if "*" in media_type else media_type)
        return {"content": value.data}
    headers.setdefault("Content-Type", media_type)
    if media_type.startswith(FORM) and isinstance(value, dict):
        return {"content": _query(fields, set())}
    return {"content": dumps(value) if is_json(media_type) else as_text(value)}


def _parts(fields: Given) -> Iterator[tuple[str, tuple[str | None, str | bytes, str | None]]]:
    """A multipart body's parts for httpx: a name, then a file's name, content and type."""
    for place, value in fields:
        declared = place.media_type.partition(",")[0].strip()
        declared = "" if "*" in declared else declared
        if place.style == "file":
            for file in _items(value):
                if isinstance(file, File):  # it is a path until the call runs
                    own = file.media_type  # `contentType` may list several, or `image/*`
                    fits = any(fnmatch(own, each.strip()) for each in place.media_type.split(","))
                    yield place.name, (file.name, file.data, own if fits else declared or own)
        elif place.style == "deepObject":
            yield from ((name, (None, text, None)) for name, text in _bracketed(place.name, value))
        elif place.style == "json":
            yield place.name, (None, as_text(value), declared or "application/json")
        else:
            for item in _items(value) or [None]:
                implied = "application/json" if isinstance(item, dict | list) else None
                yield place.name, (None, _text(item), declared or implied)
