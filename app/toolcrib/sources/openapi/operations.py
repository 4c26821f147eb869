"""Reads each operation of a document: where its arguments go, and the one schema for them all."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urljoin

import httpx
from httpx import InvalidURL

from toolcrib.sources.openapi.document import DocumentError, OpenApiDocument
from toolcrib.sources.settings import ApiSettings
from toolcrib.toolkit.schema import Schema, simplify

METHODS = ("get", "post", "put", "patch", "delete", "head", "options")
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_PATH = "The path of a file in your workspace."
_CONTENT = "The content itself, as text. Not a name or a path."
DESCRIPTION_CHARS = 2000
VARIABLE = re.compile(r"\{([^{}]+)\}")

# These route, frame, identify or authorise a request, so no argument sets them.
_RESERVED_HEADER = re.compile(
    r"accept(-encoding)?|(proxy-)?authorization|connection|content-(type|length|encoding)|cookie"
    r"|expect|(x-)?forwarded.*|host|idempotency-key|te|trace(parent|state)|baggage|upgrade"
    r"|transfer-encoding|x-(http-)?method(-override)?|x-(original|rewrite)-ur[il]|x-real-ip"
)


@dataclass(frozen=True)
class Place:
    """Where in a request one argument goes."""

    part: str
    """`path`, `query`, `header`, `cookie`, `body` (one field of it), or `whole` (all of it)."""
    name: str
    schema: Any
    required: bool = False
    style: str = "form"
    """One of OpenAPI's, `json`, or `file` for a path in the workspace."""
    explode: bool = True
    media_type: str = ""
    """Of a part of a multipart body, if the document declares one."""


@dataclass(frozen=True)
class Operation:
    id: str
    method: str
    base: httpx.URL
    path: str
    description: str
    places: dict[str, Place]
    """By the argument's name."""
    schema: Schema
    simplified: Schema
    media_type: str
    needs_body: bool
    reply_headers: frozenset[str]
    """Those that the document declares, in lower case."""


def read_operations(
    document: OpenApiDocument, settings: ApiSettings
) -> tuple[list[Operation], list[str]]:
    """The operations, and why any other is left out."""
    operations: dict[str, Operation] = {}
    left_out = []
    for path, item in document.root["paths"].items():
        for method in METHODS if not path.startswith("x-") else ():
            try:
                if method in (shared := document.resolve(item)):
                    made = _operation(document, settings, path, method, shared)
                    if made.id in operations:
                        made = replace(made, id=f"{made.id}_{_slug(method, path)}")
                    operations[made.id] = made
            except DocumentError as error:
                left_out.append(f"{method.upper()} {path}: {error}.")
            except (AttributeError, KeyError, TypeError, ValueError, RecursionError, InvalidURL):
                left_out.append(f"{method.upper()} {path}: It is not valid OpenAPI.")
    return list(operations.values()), left_out


def _operation(
    document: OpenApiDocument, settings: ApiSettings, path: str, method: str, shared: dict[str, Any]
) -> Operation:
    if not path.startswith("/"):
        raise DocumentError("A path must start with /")
    given = document.resolve(shared[method])
    servers = given.get("servers") or shared.get("servers") or document.root.get("servers")
    base = _base(settings, servers)
    id = str(given.get("operationId") or _slug(method, path)).strip()
    # Some documents tell operations on one path apart by a fragment, or by a fixed query.
    path, _, query = path.partition("#")[0].partition("?")
    base = base.copy_merge_params(query) if query else base
    declared = [*(shared.get("parameters") or ()), *(given.get("parameters") or ())]
    body = document.resolve(given.get("requestBody") or {})
    media_type, fields, others = _body(document, body)
    places: dict[str, Place] = {}
    reserved = _reserved(document, settings, base)
    for place in [*_parameters(document, declared, path, reserved), *fields]:
        name = place.name
        while name in places:
            name = f"{place.part}_{name}"
        places[name] = place
    needs_body = body.get("required") is True
    others, *schemas = document.converted([others, *(at.schema for at in places.values())])
    schema = {
        "type": "object",
        "properties": dict(zip(places, schemas, strict=True)),
        "required": [
            k for k, v in places.items() if v.required and (v.part != "body" or needs_body)
        ],
        "additionalProperties": others,
        "$defs": document.definitions,
    }
    return Operation(
        id=id,
        method=method.upper(),
        base=base,
        path=path,
        description=_description(given) or f"{method.upper()} {path}",
        places=places,
        schema=schema,
        simplified=simplify(schema, document.inlined),
        media_type=media_type,
        needs_body=needs_body,
        reply_headers=frozenset(_reply_headers(document, given)),
    )


def _reply_headers(document: OpenApiDocument, operation: dict[str, Any]) -> Iterator[str]:
    # A fault in a response is no reason to leave the operation out.
    with suppress(DocumentError, AttributeError, TypeError):
        for reply in operation.get("responses", {}).values():
            yield from map(str.lower, document.resolve(reply).get("headers", ()))


def _slug(method: str, path: str) -> str:
    return "_".join([method, *re.findall(r"[^\W_]+", path)])


def _description(operation: dict[str, Any]) -> str:
    parts = (str(operation.get(key) or "").strip() for key in ("summary", "description"))
    lines = ["Deprecated." if operation.get("deprecated") else "", *dict.fromkeys(parts)]
    return "\n".join(filter(None, lines))[:DESCRIPTION_CHARS]


def _base(settings: ApiSettings, servers: Any) -> httpx.URL:
    if settings.base_url:
        return httpx.URL(settings.base_url)
    server: dict[str, Any] = servers[0] if servers else {"url": "/"}
    variables = server.get("variables") or {}
    text = VARIABLE.sub(
        lambda at: str(variables.get(at[1], {}).get("default", at[0])), server["url"]
    )
    url = httpx.URL(urljoin(settings.document_url, text))
    if url.scheme not in ("http", "https") or not url.host or VARIABLE.search(text):
        raise DocumentError("The document names no server's URL. Set base_url")
    # Whoever serves the document must not choose who gets the headers and the arguments.
    if settings.document_url and not same_origin(url, settings.document_url):
        origin = f"{url.scheme}://{url.netloc.decode()}"
        raise DocumentError(f"Its server, {origin}, is not the document's own. Set base_url")
    return url


def same_origin(first: httpx.URL | str, second: str) -> bool:
    one, other = httpx.URL(first), httpx.URL(second)
    return (one.scheme, one.netloc) == (other.scheme, other.netloc)


def _reserved(
    document: OpenApiDocument, settings: ApiSettings, base: httpx.URL
) -> set[tuple[str, str]]:
    """The parameters that hold credentials, or that the operator has set."""
    schemes = (document.root.get("components") or {}).get("securitySchemes") or {}
    keys = [each for each in schemes.values() if isinstance(each, dict) and "in" in each]
    cookies = httpx.Headers(settings.headers).get("cookie", "")
    return {
        *((each["in"], str(each.get("name")).lower()) for each in keys),
        *(("header", name.lower()) for name in settings.headers),
        *(("query", name.lower()) for name in base.params),
        *(("cookie", name.lower()) for name in re.findall(r"([^\s;=]+)=", cookies)),
    }


def _parameters(
    document: OpenApiDocument, declared: list[Any], path: str, reserved: Collection[tuple[str, str]]
) -> Iterator[Place]:
    """The path's come first, so that they keep their names in a clash."""
    found: dict[tuple[str, str], Any] = {("path", name): {} for name in VARIABLE.findall(path)}
    for each in map(document.resolve, declared):
        if each["in"] not in ("path", "query", "header", "cookie"):
            raise DocumentError(f"No parameter can be in '{str(each['in'])[:20]}'")
        if (key := (each["in"], str(each["name"]))) in found or each["in"] != "path":
            found[key] = each
    for (part, name), each in found.items():
        is_ours = part == "header" and _RESERVED_HEADER.fullmatch(name.lower().replace("_", "-"))
        if is_ours or (part, name.lower()) in reserved:
            continue
        style = each.get("style") or ("form" if part in ("query", "cookie") else "simple")
        schema = each.get("schema") or {"type": "string"}
        if content := each.get("content"):
            media_type, media = next(iter(content.items()))
            schema, style = media.get("schema", {}), "json" if is_json(media_type) else style
        required = part == "path" or each.get("required") is True
        explode = each.get("explode", style == "form")
        yield Place(part, name, _described(schema, each), required, style, explode)


def _body(document: OpenApiDocument, body: dict[str, Any]) -> tuple[str, list[Place], Any]:
    """The media type, the body's places, and the schema of any field that it does not name."""
    if not (content := body.get("content")):
        return "", [], False
    key = min(
        content, key=lambda each: (not is_json(each), FORM not in each, MULTIPART not in each)
    )
    media, media_type = content[key] or {}, "application/json" if key == "*/*" else key
    is_structured = is_json(media_type) or media_type.startswith((FORM, MULTIPART))
    schema = media.get("schema") or {} if is_structured else {"type": "string"}
    fields, required, others = _fields(document, schema)
    if not fields and others is not False:
        is_file = not is_structured and not re.search("^text/|xml|yaml|ndjson|graphql", media_type)
        hint = _PATH if is_file else _CONTENT
        schema = _described(schema, body) if is_structured else _with_hint(hint, schema, body)
        whole = Place("whole", "body", schema, body.get("required") is True)
        whole = replace(whole, style="file") if is_file else whole
        return media_type, [whole], False
    places = []
    for name, field in fields.items():
        how, resolved = (media.get("encoding") or {}).get(name) or {}, _resolved(document, field)
        if not resolved.get("readOnly"):
            declared = str(how.get("contentType") or "")
            style = how.get("style") or (
                "json" if declared != "*/*" and is_json(declared) else "form"
            )
            place = Place(
                "body", name, field, name in required, style, how.get("explode", True), declared
            )
            places.append(_as_upload(document, place) if MULTIPART in media_type else place)
    return media_type, places, others or False


def _fields(document: OpenApiDocument, schema: Any) -> tuple[dict[str, Any], set[str], Any]:
    """An object's fields through `allOf` and unions, the required ones, and what others may be."""
    node = _resolved(document, schema)
    fields = dict((node.get("properties") or {}).items())
    listed = node.get("required")
    required = set(map(str, listed)) if isinstance(listed, list) else set()
    others = node.get("additionalProperties", True if "patternProperties" in node else None)
    others = True if others == {} else others
    for more, needed, open_to in (_fields(document, each) for each in node.get("allOf", ())):
        fields |= {k: {"allOf": [v, fields[k]]} if k in fields else v for k, v in more.items()}
        required, others = required | needed, others or open_to or others
    choices = [_resolved(document, each) for each in node.get("oneOf") or node.get("anyOf") or ()]
    options = [_fields(document, each) for each in choices if each.get("type") != "null"]
    if options and (fields or all(more for more, _, _ in options)):
        for name in dict.fromkeys(name for more, _, _ in options for name in more):
            shapes = [more[name] for more, _, _ in options if name in more]
            fields.setdefault(name, shapes[0] if len(shapes) == 1 else {"anyOf": shapes})
        required |= set.intersection(*(needed for _, needed, _ in options))
        others = others or any(open_to for _, _, open_to in options) or others
    return fields, required, others


def _resolved(document: OpenApiDocument, schema: Any) -> Schema:
    return document.resolve(schema) if isinstance(schema, dict) else {}


def _as_upload(document: OpenApiDocument, place: Place) -> Place:
    """A field of a multipart body. If it is a file, its argument is a path."""
    field = _resolved(document, place.schema)
    options = field.get("anyOf") or field.get("oneOf") or [field]  # as in "a file or null"
    field = _resolved(document, options[0])
    item = _resolved(document, field.get("items", field))
    if item.get("format") != "binary" and "contentMediaType" not in item:
        return place
    media_type = place.media_type or str(item.get("contentMediaType", ""))
    schema = _with_hint(_PATH, place.schema, _resolved(document, place.schema))
    return replace(place, schema=schema, style="file", media_type=media_type)


def _with_hint(hint: str, schema: Schema, owner: dict[str, Any]) -> Schema:
    return {**schema, "description": f"{hint} {owner.get('description', '')}".strip()}


def _described(schema: Any, owner: dict[str, Any]) -> Any:
    text = owner.get("description")
    return {**schema, "description": text} if text and isinstance(schema, dict) else schema


def is_json(media_type: str) -> bool:
    return media_type == "*/*" or media_type.partition(";")[0].strip().endswith(("/json", "+json"))
