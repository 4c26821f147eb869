"""Fixes or drops the invalid items of an MCP result, so that the rest is kept. Slow to import."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from mcp import types
from mcp_types.methods import validate_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import TypeAdapter, ValidationError

from toolcrib.core.jsontext import as_text
from toolcrib.sources.mcp.exchange import Message

LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)
_DEFAULTS = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
_ESSENTIAL = ("name", "description", "inputSchema")


def normalize_result(
    method: str, version: str, result: Message, left_out: Callable[[str], None]
) -> Message:
    """The result in a form that the SDK accepts. It would refuse the whole for one bad item."""
    result = {**_DEFAULTS, **result} if version in MODERN_PROTOCOL_VERSIONS else result
    if "requestState" in result or "inputRequests" in result:
        return result
    if method == "tools/call":
        blocks = result.get("content") or []
        blocks = blocks if isinstance(blocks, list) else [blocks]
        return {**result, "content": [_valid_block(each) for each in blocks if each is not None]}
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
        else:
            left_out(str(item.get("name") if isinstance(item, dict) else item)[:80])
    return {**result, key: kept}


def _valid_block(block: object) -> object:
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
