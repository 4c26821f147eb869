"""A mounted server's tools, and requests to it, with progress and questions. Slow to import."""

import asyncio
import math
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError
from pydantic import ValidationError

from toolcrib.calls.sizes import off_loop
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolError, explain
from toolcrib.core.placeholders import fill_headers
from toolcrib.sources.mcp.connection import MAX_PAGES
from toolcrib.sources.mcp.exchange import ASK_SECONDS, Exchange, Message, Requester, current
from toolcrib.sources.mcp.results import LISTS, result_of
from toolcrib.sources.mcp.server import NO_SESSION, Server
from toolcrib.sources.mount import MountedTool, down, tool_names
from toolcrib.toolkit.context import Context, comes_first
from toolcrib.toolkit.result import Result
from toolcrib.toolkit.schema import Schema, without_fields
from toolcrib.toolkit.tool import Action

MAX_ROUNDS = 20
_COMBINING = {"$ref", "allOf", "anyOf", "oneOf", "if", "dependentRequired", "dependentSchemas"}
_RESOURCE_NOT_FOUND = -32002  # up to 2025-11-25
_CODES = {types.INVALID_PARAMS: "INVALID_ARGUMENTS", _RESOURCE_NOT_FOUND: "NOT_FOUND"}
FOR_THE_CLIENT = (types.MISSING_REQUIRED_CLIENT_CAPABILITY, types.URL_ELICITATION_REQUIRED)
"""Errors on which an MCP client acts by itself."""


class ServerTool(MountedTool):
    mount: Server

    def __init__(self, name: str, server: Server, listed: Message) -> None:
        self.mount = server
        self.listed: Message = server.blank(listed)
        self._own_name = listed["name"]
        hints = listed.get("annotations", {})
        read_only = hints.get("readOnlyHint", False)
        super().__init__(
            name,
            server.settings.describe(self.listed.get("description") or listed.get("title", "")),
            _defaults_optional(self.listed["inputSchema"]),
            self._call,
            # The relay enforces timeout_seconds. The rest is for a person's answers.
            timeout=server.settings.timeout_seconds + ASK_SECONDS,
            read_only=read_only,
            destructive=not read_only and hints.get("destructiveHint", True),
        )

    def own_schema(self, fixed: Collection[str]) -> Schema | None:
        """The server's schema less the fixed arguments. None if another keyword may need them."""
        schema: Schema = self.listed["inputSchema"]
        if fixed and schema.keys() & _COMBINING:
            return None
        return without_fields(schema, fixed) if fixed else schema

    def validate(self, chosen: Action, arguments: dict[str, Any]) -> Any:
        # Refused this early, the call uses up no idempotency key and asks for no approval.
        if self.mount.connection is None:
            raise down(self.mount.name)
        return super().validate(chosen, arguments)

    async def _call(self, arguments: dict[str, Any], ctx: Context) -> Result:
        params = {"name": self._own_name, "arguments": arguments}
        given = await request(self.mount, "tools/call", params, ctx.caller, ctx.client)
        result = await off_loop(lambda: result_of(given, self.mount.blank))
        if given.get("isError"):
            raise ToolError("TOOL_FAILED", result.value)
        return result


def _defaults_optional(schema: Message) -> Message:
    """Make the fields with a default optional. Zod lists them as required, though they are not."""
    fields = schema.get("properties", {}).items()
    filled = [name for name, field in fields if isinstance(field, dict) and "default" in field]
    required = [name for name in schema.get("required", ()) if name not in filled]
    return {**schema, "required": required} if "required" in schema else schema


def tools_of(server: Server, tools: list[Message]) -> list[ServerTool]:
    listed = {tool["name"]: tool for tool in tools}
    names = tool_names(server.prefix, listed)
    return [ServerTool(names[name], server, tool) for name, tool in listed.items()]


async def request(
    server: Server, method: str, params: Message, caller: Caller, client: object = None
) -> Message:
    """The server's final result. Raises ToolError or TimeoutError."""
    requester = client if isinstance(client, Requester) else Requester()
    headers = fill_headers(server.settings.headers, caller)
    work = asyncio.create_task(_rounds(server, method, params, caller, requester, headers))
    if not await comes_first(work, requester.cancelled, math.inf):
        raise ToolError("CANCELLED", "The client cancelled this call. It may be partly done.")
    return work.result()


async def list_all(server: Server, method: str, caller: Caller) -> list[Message]:
    """Every page of a list of resources or prompts, as this caller sees it."""
    headers = fill_headers(server.settings.headers, None)
    for name, value in server.settings.headers.items():
        with suppress(ToolError):  # listing needs no user
            headers |= fill_headers({name: value}, caller)
    items: list[Message] = []
    params: Message = {}
    for _ in range(MAX_PAGES):
        page = await _rounds(server, method, params, caller, Requester(), headers)
        items += page[LISTS[method]]
        if page.get("nextCursor") in (None, "", params.get("cursor")):
            break
        params = {"cursor": page["nextCursor"]}
    listed: list[Message] = server.blank(items)
    return listed


async def _rounds(
    server: Server,
    method: str,
    params: Message,
    caller: Caller,
    requester: Requester,
    headers: dict[str, str],
) -> Message:
    """Send the request again with the answers, for as long as the server has questions."""
    clock = asyncio.timeout(server.settings.timeout_seconds)
    exchange = Exchange(caller, requester, headers, clock)
    more: Message = {"inputResponses": requester.answers} if requester.answers else {}
    outer = current.set(exchange)
    try:
        async with clock:
            for _ in range(MAX_ROUNDS):
                result = await _send(server, method, params | more, exchange)
                if result.get("resultType") != "input_required":
                    return result
                more = {key: result[key] for key in ["requestState"] if key in result}
                if questions := result.get("inputRequests"):
                    more["inputResponses"] = await exchange.ask(server.blank(questions))
                else:
                    await asyncio.sleep(0.25)  # it is busy, and wants to be asked again
    except TimeoutError:
        server.request_check(timed_out=True)
        raise
    finally:
        exchange.is_open = False
        current.reset(outer)
    raise ToolError("TOOL_FAILED", f"The server still had questions after {MAX_ROUNDS} rounds.")


async def _send(
    server: Server, method: str, params: Message, exchange: Exchange, *, again: bool = True
) -> Message:
    if (connection := server.connection) is None:
        raise down(server.name)
    try:
        return await connection.send(method, params, exchange)
    except ValidationError as error:
        message = f"The server's reply is not valid. {explain(error)}"
        raise ToolError("TOOL_FAILED", message) from None
    except Exception as error:
        if isinstance(error, MCPError) and error.code in FOR_THE_CLIENT:
            details = {"mcp_code": error.code, "data": server.blank(error.data)}
            raise ToolError("TOOL_FAILED", server.explain(error), **details) from None
        refused = exchange.status in NO_SESSION and not connection.is_modern
        if isinstance(error, MCPError) and error.code in _CODES and not refused:
            raise ToolError(_CODES[error.code], server.explain(error)) from None
        # A tool's failure and a proxy's look alike. A check tells them apart.
        server.request_check()
        if refused or not isinstance(error, ConnectionClosedError):
            await server.wait_for_check()
            if server.connection is connection:
                raise ToolError("TOOL_FAILED", server.explain(error)) from None
        if exchange.status == 401 or (refused and not again):
            raise down(server.name) from None
        if not refused:
            message = f"The MCP server '{server.name}' went down in this call."
            raise ToolError("UNAVAILABLE", f"{message} It may be partly done.") from None
    # Its session had expired, so it never ran.
    return await _send(server, method, params, exchange, again=False)
