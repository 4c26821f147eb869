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
from toolcrib.core.placeholders import fill_for_mount
from toolcrib.core.profile import Profile
from toolcrib.sources.credentials import Access
from toolcrib.sources.mcp.connection import MAX_PAGES
from toolcrib.sources.mcp.exchange import ASK_SECONDS, Exchange, Message, Requester, current
from toolcrib.sources.mcp.instance import NO_SESSION, Instance, TokenRefused
from toolcrib.sources.mcp.results import LISTS, result_of
from toolcrib.sources.mcp.server import Server
from toolcrib.sources.mount import MountedTool, defaults_optional, down, tool_names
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
        self.listed: Message = server.settings.without_secrets(listed)
        self._own_name = listed["name"]
        hints = listed.get("annotations", {})
        read_only = hints.get("readOnlyHint", False)
        super().__init__(
            name,
            server.settings.describe(self.listed.get("description") or listed.get("title", "")),
            defaults_optional(self.listed["inputSchema"]),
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
        if not self.mount.is_up:
            raise down(self.mount.name)
        return super().validate(chosen, arguments)

    async def _call(self, arguments: dict[str, Any], ctx: Context) -> Result:
        params = {"name": self._own_name, "arguments": arguments}
        given, instance = await request(
            self.mount, "tools/call", params, ctx.profile, ctx.caller, ctx.client
        )
        result = await off_loop(lambda: result_of(given, instance.blank))
        if given.get("isError"):
            raise ToolError("TOOL_FAILED", instance.with_refusals(result.value))
        return result


def tools_of(server: Server, tools: list[Message]) -> list[ServerTool]:
    listed = {tool["name"]: tool for tool in tools}
    names = tool_names(server.prefix, listed)
    return [ServerTool(names[name], server, tool) for name, tool in listed.items()]


async def request(
    server: Server,
    method: str,
    params: Message,
    profile: Profile,
    caller: Caller,
    client: object = None,
) -> tuple[Message, Instance]:
    """The final result, and the instance that can blank it. Raises ToolError or TimeoutError."""
    requester = client if isinstance(client, Requester) else Requester()

    async def send() -> tuple[Message, Instance]:
        access = None
        while True:  # until a token that is renewed is refused too
            access = await server.credentials.of(server.name, server.settings, caller, access)
            with suppress(TokenRefused):
                async with server.instance_for(profile, caller, access) as instance:
                    given = await _rounds(instance, method, params, caller, requester, access)
                    return given, instance

    work = asyncio.create_task(send())
    if not await comes_first(work, requester.cancelled, math.inf):
        raise ToolError("CANCELLED", "The client cancelled this call. It may be partly done.")
    return work.result()


async def list_all(server: Server, method: str, profile: Profile, caller: Caller) -> list[Message]:
    """Every page of a list of resources or prompts, as this caller sees it."""
    settings = server.settings
    if settings.is_personal:
        access = await server.credentials.of(server.name, settings, caller)
    else:
        access = Access(settings, {}, settings.env)
        for name, value in settings.headers.items():
            with suppress(ToolError):  # listing needs no user
                access.headers.update(fill_for_mount({name: value}, caller, {}))
    items: list[Message] = []
    params: Message = {}
    async with server.instance_for(profile, caller, access) as instance:
        for _ in range(MAX_PAGES):
            page = await _rounds(instance, method, params, caller, Requester(), access)
            items += page[LISTS[method]]
            if page.get("nextCursor") in (None, "", params.get("cursor")):
                break
            params = {"cursor": page["nextCursor"]}
    listed: list[Message] = instance.blank(items)
    return listed


async def _rounds(
    instance: Instance,
    method: str,
    params: Message,
    caller: Caller,
    requester: Requester,
    access: Access,
) -> Message:
    """Send the request again with the answers, for as long as the server has questions."""
    clock = asyncio.timeout(instance.settings.timeout_seconds)
    exchange = Exchange(caller, requester, access.headers, clock)
    more: Message = {"inputResponses": requester.answers} if requester.answers else {}
    outer = current.set(exchange)
    try:
        async with clock:
            for _ in range(MAX_ROUNDS):
                result = await _send(instance, method, params | more, exchange)
                if result.get("resultType") != "input_required":
                    return result
                more = {key: result[key] for key in ["requestState"] if key in result}
                if questions := result.get("inputRequests"):
                    more["inputResponses"] = await exchange.ask(instance.blank(questions))
                else:
                    await asyncio.sleep(0.25)  # it is busy, and wants to be asked again
    except TimeoutError:
        instance.request_check(timed_out=True)
        raise
    finally:
        exchange.is_open = False
        current.reset(outer)
    raise ToolError("TOOL_FAILED", f"The server still had questions after {MAX_ROUNDS} rounds.")


async def _send(
    instance: Instance, method: str, params: Message, exchange: Exchange, *, again: bool = True
) -> Message:
    if (connection := instance.connection) is None:
        raise down(instance.server.name)
    try:
        return await connection.send(method, params, exchange)
    except ValidationError as error:
        message = f"The server's reply is not valid. {explain(error)}"
        raise ToolError("TOOL_FAILED", message) from None
    except Exception as error:
        if isinstance(error, MCPError) and error.code in FOR_THE_CLIENT:
            details = {"mcp_code": error.code, "data": instance.blank(error.data)}
            raise ToolError("TOOL_FAILED", instance.explain(error), **details) from None
        if exchange.status == 401 and instance.access.token:
            raise TokenRefused from None
        refused = exchange.status in NO_SESSION and not connection.is_modern
        if isinstance(error, MCPError) and error.code in _CODES and not refused:
            raise ToolError(_CODES[error.code], instance.explain(error)) from None
        # A tool's failure and a proxy's look alike. A check tells them apart.
        instance.request_check()
        if refused or not isinstance(error, ConnectionClosedError):
            await instance.wait_for_check()
            if instance.connection is connection:
                raise ToolError(
                    "TOOL_FAILED", instance.with_refusals(instance.explain(error))
                ) from None
        if exchange.status == 401 and instance.owner:
            instance.require_up()
        if exchange.status == 401 or (refused and not again):
            raise down(instance.server.name) from None
        if not refused:
            message = f"The MCP server '{instance.server.name}' went down in this call."
            raise ToolError("UNAVAILABLE", f"{message} It may be partly done.") from None
    # Its session had expired, so it never ran.
    return await _send(instance, method, params, exchange, again=False)
