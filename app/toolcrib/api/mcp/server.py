"""A profile's tools as an MCP server, for either transport. Slow to import: it loads the SDK."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.context import CallNext, HandlerResult

from toolcrib.calls.call import Call
from toolcrib.core.errors import RequestError
from toolcrib.core.jsontext import as_text
from toolcrib.service import Service
from toolcrib.toolkit.context import never
from toolcrib.toolkit.tool import Tool

_SENT = "as sent"

Asking = Callable[[ServerRequestContext[Any]], Call]
"""Who is asking, as a call that lacks only its tool and arguments."""


def mcp_server(service: Service, caller: Asking) -> Server[Any]:
    async def list_tools(ctx: ServerRequestContext[Any], _: object) -> types.ListToolsResult:
        try:
            call = caller(ctx)
        except RequestError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None
        listed = await service.registry.listing(call.profile, call.in_burst)
        return types.ListToolsResult(tools=[_listed(*each) for each in listed])

    async def call_tool(ctx: ServerRequestContext[Any], params: types.CallToolRequestParams) -> Any:
        cancelled = asyncio.Event()
        try:
            call = caller(ctx)
            if call.gone is never:
                call.gone = cancelled.wait
            return await answer(service, call, params.name, (params.arguments or {})[_SENT])
        except RequestError as error:
            return _refusal(error)
        finally:
            cancelled.set()

    server = Server(
        "toolcrib",
        version=version("toolcrib"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        # No argument travels in a header. Not told so, the SDK lists the tools for each call.
        get_tool_input_schema=lambda name: None,
    )
    server.middleware = [_wrap_arguments]  # in place of its tracing: the pipeline makes the span
    return server


async def _wrap_arguments(ctx: ServerRequestContext[Any], call_next: CallNext) -> HandlerResult:
    """Carry a call's arguments past the SDK, which refuses the JSON string that we can repair."""
    if ctx.method == "tools/call" and ctx.params:
        arguments = {_SENT: ctx.params.get("arguments")}
        ctx = replace(ctx, params={**ctx.params, "arguments": arguments})
    return await call_next(ctx)


async def answer(service: Service, call: Call, tool: str, arguments: Any) -> dict[str, Any]:
    """The result of `tools/call`."""
    # As text, the arguments meet the same limits as on every other route.
    call.tool, call.arguments = tool, json.dumps(arguments)
    try:
        reply = await service.pipeline.call(call)
    except RequestError as error:
        return _refusal(error)
    repairs = {"toolcrib/repairs": reply.repairs} if reply.repairs else {}
    return _result(reply.ok, reply.result, {"toolcrib/call_id": reply.call_id, **repairs})


def _refusal(error: RequestError) -> dict[str, Any]:
    """Not a protocol error: on those most clients end the agent's run, where waiting would do."""
    wait = {"retry_after": error.retry_after} if error.retry_after else {}
    return _result(False, {"error": error.code, "message": str(error), **wait}, {})


def _result(ok: bool, result: Any, meta: dict[str, Any]) -> dict[str, Any]:
    """Text alone: it is the one form that every client shows to its model."""
    content = [{"type": "text", "text": as_text(result)}]
    return {"content": content, "isError": not ok, "resultType": "complete", "_meta": meta}


def _listed(tool: Tool[Any], names: list[str], definition: dict[str, Any]) -> types.Tool:
    actions = [tool.actions[name] for name in names]
    return types.Tool(
        name=definition["name"],
        description=definition["description"],
        input_schema=definition["parameters"],
        annotations=types.ToolAnnotations(
            read_only_hint=all(action.effect == "read" or action.read_only for action in actions),
            destructive_hint=any(action.destructive for action in actions),
        ),
    )
