"""A server's odd replies, mended so that one odd item costs only itself. Slow to import."""

from collections.abc import Callable, Iterator

from mcp import types
from mcp_types.methods import validate_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import TypeAdapter, ValidationError

from toolcrib.core.jsontext import dumps
from toolcrib.sources.mcp.exchange import Message

LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
_BLOCKS = TypeAdapter(list[types.ContentBlock])
_DEFAULTS = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
_ESSENTIAL = ("name", "description", "inputSchema")


def mend(method: str, version: str, result: Message, left_out: Callable[[str], None]) -> Message:
    """The result as the SDK will accept it, which would otherwise refuse the whole."""
    result = {**_DEFAULTS, **result} if version in MODERN_PROTOCOL_VERSIONS else result
    key = "content" if method == "tools/call" else LISTS.get(method)

    def fits(items: object) -> bool:
        try:
            if key == "content":
                _BLOCKS.validate_python(items, by_name=False)
            else:
                validate_server_result(method, version, {**result, str(key): items})
        except ValidationError:
            return False
        return True

    if key is None or "requestState" in result or "inputRequests" in result:
        return result
    items = result.get(key) or []
    if not (isinstance(items, list) and fits([])):
        return result  # the SDK says what is wrong with the whole
    if key == "tools":
        items = [_with_object_schema(item) if isinstance(item, dict) else item for item in items]
    kept = []
    for item in items:
        forms = _forms(key, item) if isinstance(item, dict) else ()
        if found := next((form for form in forms if fits([form])), None):
            kept.append(found)
        else:
            left_out(str(item.get("name") if isinstance(item, dict) else item)[:80])
    return {**result, key: kept}


def _forms(key: str, item: Message) -> Iterator[Message]:
    """The item, and then ever plainer versions of it."""
    yield item
    if key == "content":
        described = {name: value for name, value in item.items() if name not in ("data", "blob")}
        yield {"type": "text", "text": dumps(described)}
    elif key == "tools":
        yield {name: value for name, value in item.items() if name != "outputSchema"}
        yield {name: item[name] for name in _ESSENTIAL if name in item}


def _with_object_schema(tool: Message) -> Message:
    given = tool.get("inputSchema")
    schema = {**given, "type": "object"} if isinstance(given, dict) else {"type": "object"}
    for key, kind in (("required", list), ("properties", dict)):  # PHP writes an empty one as []
        if not isinstance(schema.get(key), kind):
            schema.pop(key, None)
    return {**tool, "inputSchema": schema}
