"""A mounted server's results: made valid, as text with files, and back again. Slow to import."""

import mimetypes
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from mcp import types
from mcp_types.methods import validate_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import TypeAdapter, ValidationError

from toolcrib.core.jsontext import as_text, dumps, loads
from toolcrib.core.limits import RESULT_CHARS
from toolcrib.sources.mcp.exchange import Message
from toolcrib.sources.mount import scaled
from toolcrib.toolkit.result import File, Result

Blank = Callable[[Any], Any]
"""Removes a server's secrets from a JSON value."""

LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
UNCACHED: Message = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
"""A profile can change at any moment, and each caller has its own."""
MAX_BLOCKS = 1000
"""Further blocks become one of text, since the SDK validates each on the event loop."""

_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)
_ESSENTIAL = ("name", "description", "inputSchema")


def normalize_result(
    method: str, version: str, result: Message, left_out: set[str] | None = None
) -> Message:
    """The result in a form that the SDK accepts. It would refuse the whole for one bad item.

    The names of the items that cannot be mended are added to `left_out`.
    """
    result = {**UNCACHED, **result} if version in MODERN_PROTOCOL_VERSIONS else result
    if "requestState" in result or "inputRequests" in result:
        return result
    if method == "tools/call":
        blocks = result.get("content") or []
        blocks = blocks if isinstance(blocks, list) else [blocks]
        blocks = [_valid_block(each) for each in blocks if each is not None]
        if rest := blocks[MAX_BLOCKS:]:
            blocks[MAX_BLOCKS:] = [{"type": "text", "text": text_of(rest)}]
        return {**result, "content": blocks}
    if (key := LISTS.get(method)) is None:
        return result

    def fits(*items: object) -> bool:
        try:
            validate_server_result(method, version, {**result, key: [*items]})
        except ValidationError:
            return False
        return True

    if not (isinstance(items := result.get(key) or [], list) and fits()):
        return result  # the SDK says what is wrong with the whole
    kept = []
    for item in items:
        forms = _tool_forms(item) if key == "tools" and isinstance(item, dict) else [item]
        if found := next(filter(fits, forms), None):
            kept.append(found)
        elif left_out is not None:
            left_out.add(str(item.get("name") if isinstance(item, dict) else item)[:80])
    return {**result, key: kept}


def _valid_block(block: object) -> Message:
    """The content block, or else a text block that describes it."""
    if isinstance(block, dict):
        with suppress(ValidationError):
            if block.get("type") == _BLOCK.validate_python(block, by_name=False).type:
                return block
        block = {name: value for name, value in block.items() if name not in ("data", "blob")}
    return {"type": "text", "text": as_text(block)}


def _tool_forms(listed: Message) -> Iterator[Message]:
    """The tool, and then ever plainer versions of it."""
    yield (tool := _with_object_schema(listed))
    yield {name: value for name, value in tool.items() if name != "outputSchema"}
    yield {name: tool[name] for name in _ESSENTIAL if name in tool}


def _with_object_schema(tool: Message) -> Message:
    given = tool.get("inputSchema")
    schema = {**given, "type": "object"} if isinstance(given, dict) else {"type": "object"}
    for key, kind in (("required", list), ("properties", dict)):  # PHP writes an empty one as []
        if not isinstance(schema.get(key), kind):
            schema.pop(key, None)
    return {**tool, "inputSchema": schema}


def result_of(given: Message, blank: Blank) -> Result:
    """Text and files, for any caller. Where those lose something, `structured` keeps the rest."""
    files: list[File] = []
    blocks = [blanked(_lift_file(block, files), blank) for block in given["content"]]
    texts = [_text_of(block, files) for block in blocks]
    structured: Message = {}
    if (data := blank(given.get("structuredContent"))) is not None:
        structured["structuredContent"] = data
        if not _is_repeated(data, texts, given["content"]):
            said = {*texts, *(b64encode(file.data).decode() for file in files)}
            texts.append(dumps(_without(data, {text for text in said if len(text) > 40})))
            blocks.append({"type": "text", "text": texts[-1]})
    text = "\n".join(filter(None, texts))
    if any(block.keys() != {"type", "text"} for block in blocks) and len(text) <= RESULT_CHARS:
        structured |= {"content": blocks, "sizes": [len(text), len(files)]}
    meta = given.get("_meta") or {}
    if own := {k: v for k, v in meta.items() if not k.startswith("io.modelcontextprotocol/")}:
        structured["_meta"] = blank(own)
    return Result(text, files, structured or None)


def blocks_of(text: Any, files: Sequence[File], structured: Message) -> list[Message] | None:
    """The server's own blocks again, and then any note that was added since `result_of`.

    None if the result was changed in another way.
    """
    size, count = structured.get("sizes") or (0, None)
    if not (isinstance(text, str) and len(text := as_text(text)) >= size and count == len(files)):
        return None
    notes = [{"type": "text", "text": note}] if (note := text[size:].strip()) else []

    def restored(part: Message) -> Message:
        if part.get("type") == "resource":
            return {**part, "resource": restored(part["resource"])}
        key = _binary_key(part)
        return {**part, key: b64encode(files[part[key]].data).decode()} if key else part

    return [restored(block) for block in structured["content"]] + notes


def blanked(value: Any, blank: Blank) -> Any:
    """Content without secrets. Base64 and the protocol's own words could match by chance."""
    if isinstance(value, list):
        return [blanked(item, blank) for item in value]
    if not isinstance(value, dict):
        return blank(value)
    kept = ("type", "role", _binary_key(value))
    return {key: item if key in kept else blanked(item, blank) for key, item in value.items()}


def text_of(contents: list[Message]) -> str:
    """Content blocks or a resource's contents as text."""
    parts = (each.get("resource", each) for each in contents)
    return "\n".join(part.get("text", f"[{part.get('mimeType', 'binary')}]") for part in parts)


def _binary_key(part: Message) -> str | None:
    """The field with the part's bytes: base64, or a file's position once they are lifted out."""
    return "data" if part.get("type") in ("image", "audio") else "blob" if "blob" in part else None


def _lift_file(block: Message, files: list[File]) -> Message:
    """The block with the position of its file in place of its bytes."""
    part = block["resource"] if block["type"] == "resource" else block
    if not (key := _binary_key(part)):
        return {name: value for name, value in block.items() if value is not None}
    media_type = str(part.get("mimeType") or "application/octet-stream")
    try:
        data = b64decode(part[key].rpartition(",")[2] + "==")  # some send a data: URL
    except (AttributeError, ValueError):
        return {"type": "text", "text": f"[{media_type} content, left out: it is not base64]"}
    ending = mimetypes.guess_extension(media_type) or "." + re.split(r"\W", media_type)[-1]
    numbered = f"{block['type']}-{len(files) + 1}{ending}"
    name = unquote(str(part.get("uri", "")).partition("?")[0]).rpartition("/")[2][-100:]
    files.append(file := scaled(File(data, media_type, name or numbered)))
    lifted = {**part, key: len(files) - 1}
    if file.media_type != media_type:
        lifted["mimeType"] = file.media_type
    return lifted if part is block else {**block, "resource": lifted}


def _text_of(block: Message, files: list[File]) -> str:
    part = block["resource"] if block["type"] == "resource" else block
    if key := _binary_key(part):
        return dumps(files[part[key]].reference())
    text = part.get("text")
    return text if isinstance(text, str) else f"[{part.get('name')}]({part.get('uri')})"


def _is_repeated(data: Any, texts: list[str], blocks: list[Message]) -> bool:
    """Whether the blocks already hold the structured data, as the protocol asks of servers."""
    values: list[Any] = list(texts)
    for at, text in enumerate(texts):
        with suppress(ValueError):
            values[at] = loads(text)
    # SDKs wrap a value that is no object, and write a list as one block for each item.
    forms = [data, *data.values()] if isinstance(data, dict) and len(data) == 1 else [data]
    held = (*values, *texts, values, texts, blocks)
    return any(form == each and type(form) is type(each) for form in forms for each in held)


def _without(data: Any, said: set[str]) -> Any:
    """The data, with a short mark for each string that the blocks already hold."""
    if isinstance(data, dict):
        return {key: _without(item, said) for key, item in data.items()}
    if isinstance(data, list):
        return [_without(item, said) for item in data]
    return "[as above]" if isinstance(data, str) and data in said else data
