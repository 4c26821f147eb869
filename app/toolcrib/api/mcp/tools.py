"""Tools' definitions and results, in MCP's form."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from mcp import MCPError

from toolcrib.calls.call import Reply
from toolcrib.calls.policy import may_ask
from toolcrib.calls.registry import Listed
from toolcrib.core.errors import RequestError
from toolcrib.core.jsontext import as_text
from toolcrib.core.profile import Profile
from toolcrib.sources.mcp.content import blocks_of
from toolcrib.sources.mcp.exchange import Message
from toolcrib.sources.mcp.relay import FOR_THE_CLIENT, ServerTool
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.result import File

_OPEN_WORLD = ("web_search", "email", "bash", "bash_job")
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def definition(listed: Listed, profile: Profile) -> Message:
    tool, shown = listed.tool, listed.definition
    actions = [tool.actions[name] for name in listed.actions]
    hints = {
        "readOnlyHint": all(action.effect == "read" or action.read_only for action in actions),
        "destructiveHint": any(action.destructive for action in actions),
    }
    more: Message = {}
    if isinstance(tool, ServerTool):
        hints |= {k: v for k, v in tool.listed.get("annotations", {}).items() if k not in hints}
        # Clients refuse a result without the declared data, as that of a held call would be.
        keys = ["title", "icons", "_meta", *([] if may_ask(profile, tool) else ["outputSchema"])]
        more = {key: tool.listed[key] for key in keys if key in tool.listed}
        more["inputSchema"] = (
            tool.own_schema(profile.fixed_arguments(tool.name)) or shown["parameters"]
        )
    else:
        hints["idempotentHint"] = hints["readOnlyHint"]
        hints["openWorldHint"] = not isinstance(tool, BuiltinTool) or tool.name in _OPEN_WORLD
        words = tool.name.replace("__", ": ").replace("_", " ")
        more = {"title": words[:1].upper() + words[1:]}
    return {
        "name": shown["name"],
        "description": shown["description"],
        "inputSchema": shown["parameters"],
        "annotations": hints,
        **more,
    }


def result(reply: Reply, modern: bool) -> Message:
    """A reply as a tool result. Its text is complete, since some clients show nothing else."""
    if not reply.ok:
        raise_for_client(reply.result)
    kept = reply.structured or {}
    content = blocks_of(reply.result, reply.files, kept)
    content = content or [_text(reply.result), *_blocks(reply.files, reply.call_id)]
    meta = {**kept.get("_meta", {}), "toolcrib/call_id": reply.call_id}
    meta |= {"toolcrib/repairs": reply.repairs} if reply.repairs else {}
    answer = {"content": content, "isError": not reply.ok, "resultType": "complete", "_meta": meta}
    data = kept.get("structuredContent")
    if data is not None and (modern or isinstance(data, dict)):
        answer["structuredContent"] = data
    return answer


def refusal(error: RequestError) -> Message:
    """An HTTP error as a tool result, since most clients end the run on a protocol error."""
    wait = {"retry_after": error.retry_after} if error.retry_after else {}
    content = [_text({"error": error.code, "message": str(error), **wait})]
    return {"content": content, "isError": True, "resultType": "complete"}


def raise_for_client(failure: Any) -> None:
    """Pass on a mounted server's protocol error, if the client is to act on it."""
    match failure:
        case {"error": "TOOL_FAILED", "mcp_code": code, "message": message} if (
            code in FOR_THE_CLIENT
        ):
            raise MCPError(code, message, failure.get("data"))


def _text(value: Any) -> Message:
    return {"type": "text", "text": as_text(value)}


def _blocks(files: Sequence[File], call_id: str) -> list[Message]:
    blocks: list[Message] = []
    for file in files:
        data, kind = file.as_json()["data"], file.media_type
        if kind in _IMAGES or kind.startswith("audio/"):
            blocks.append({"type": kind.partition("/")[0], "data": data, "mimeType": kind})
        else:
            uri = f"toolcrib://calls/{call_id}/{quote(file.name, safe='')}"
            resource = {"uri": uri, "mimeType": kind, "blob": data}
            blocks.append({"type": "resource", "resource": resource})
    return blocks
