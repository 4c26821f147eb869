"""The SDK's server for either transport: each of MCP's methods, for the caller's profile."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import CallNext, HandlerResult, Server

from toolcrib.api.decisions import as_user
from toolcrib.api.mcp import tools
from toolcrib.api.mcp.catalog import Catalog
from toolcrib.api.mcp.changes import Watch
from toolcrib.api.mcp.channel import Channel, Notes, Request, is_modern
from toolcrib.api.mcp.client import Client, Questions, as_mcp_error
from toolcrib.api.mcp.confirmation import call_and_confirm
from toolcrib.api.mcp.logins import has_logged_in
from toolcrib.auth.identity import Identity
from toolcrib.calls.call import Call, Reply
from toolcrib.calls.sizes import off_loop, off_loop_if_large
from toolcrib.core.errors import RequestError
from toolcrib.service import Service
from toolcrib.sources.mcp.exchange import Message
from toolcrib.sources.mcp.relay import ServerTool
from toolcrib.sources.mcp.results import UNCACHED, normalize_result
from toolcrib.sources.mounts import Mounts
from toolcrib.toolkit.context import never

_AS_SENT = "as sent"


class McpServer:
    def __init__(
        self, service: Service, notes: Notes, channel_of: Callable[[Request], Channel]
    ) -> None:
        self._service = service
        self._channel_of = channel_of
        self._catalog = Catalog(service.part(Mounts), service.pipeline)
        self._questions = Questions(notes, service.pipeline.deadlines)
        self._tasks = tools.Tasks(service.pipeline, self._call_for)

    def for_sdk(self) -> Server[Any]:
        """The SDK's server, with these methods as its handlers."""
        # No argument travels in a header. Not told so, the SDK lists the tools for each call.
        server: Server[Any] = Server(
            "toolcrib", version=version("toolcrib"), get_tool_input_schema=lambda _: None
        )
        # In place of its tracing, as the pipeline makes the span.
        server.middleware = [self._middleware]
        handlers: list[tuple[str, Any, Any]] = [
            ("tools/list", types.PaginatedRequestParams, self._list_tools),
            ("tools/call", types.CallToolRequestParams, self._call_tool),
            ("prompts/list", types.PaginatedRequestParams, self._list),
            ("prompts/get", types.GetPromptRequestParams, self._get_prompt),
            ("resources/list", types.PaginatedRequestParams, self._list),
            ("resources/templates/list", types.PaginatedRequestParams, self._list),
            ("resources/read", types.ReadResourceRequestParams, self._read),
            ("completion/complete", types.CompleteRequestParams, self._complete),
            ("subscriptions/listen", types.SubscriptionsListenRequestParams, self._listen),
            ("logging/setLevel", types.SetLevelRequestParams, self._set_log_level),
        ]
        for handler in handlers:
            server.add_request_handler(*handler)
        server.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._initialized
        )
        self._tasks.add_to(server)
        return server

    async def _middleware(self, ctx: Request, call_next: CallNext) -> HandlerResult:
        if ctx.method == "tools/call" and ctx.params:
            # Wrapped, since the SDK would refuse arguments in a JSON string, which we can repair.
            arguments = {_AS_SENT: ctx.params.get("arguments")}
            ctx = replace(ctx, params={**ctx.params, "arguments": arguments})
        try:
            result = await call_next(ctx)
            if ctx.method in ("initialize", "server/discover") and isinstance(result, dict):
                await self._add_capabilities(ctx, result)
            return result
        except RequestError as error:
            raise as_mcp_error(error) from None

    async def _add_capabilities(self, request: Request, result: Message) -> None:
        capabilities = result["capabilities"]
        for kind in ("tools", "prompts", "resources"):
            capabilities[kind] = {"listChanged": self._channel_of(request).session is None}
        if instructions := await self._instructions(self._call_for(request)):
            result["instructions"] = instructions

    async def _instructions(self, call: Call) -> str:
        """The instructions of each mounted server from which the profile gets anything."""
        profile, registry = call.profile, self._service.registry
        await self._service.part(Mounts).before_listing(profile, call.caller)
        servers = {tool.mount for tool in registry.offered(profile) if isinstance(tool, ServerTool)}
        servers.update(*(self._catalog.servers(profile, kind) for kind in ("prompts", "resources")))
        parts = []
        for server in sorted(servers, key=lambda each: each.name):
            if said := list(filter(None, [server.settings.description, server.instructions])):
                names = f" (its names start with {server.prefix})" if server.prefix else ""
                parts += [f"# {server.name}{names}", *said]
        return "\n\n".join(parts)

    def _call_for(self, request: Request) -> Call:
        return self._channel_of(request).call_for(request)

    def _client_of(self, request: Request, call: Call) -> Client:
        return Client(request, self._channel_of(request), call, self._questions)

    async def _list_tools(self, request: Request, _: object) -> Message:
        call = self._call_for(request)
        listing = await self._service.registry.listing(call.profile, call.in_burst, call.caller)

        def result() -> Message:
            shown = {"tools": [tools.definition(each, call.profile) for each in listing]}
            # A mounted server may speak a newer revision than this client, with freer schemas.
            return normalize_result(request.method, request.protocol_version, shown | UNCACHED)

        return await off_loop(result)

    async def _call_tool(self, request: Request, params: types.CallToolRequestParams) -> Message:
        async def work() -> Message:
            try:
                reply = await self._call(request, call, client)
                if await has_logged_in(self._service, call, reply):
                    reply = await self._service.pipeline.call(call)
            except RequestError as error:
                return tools.refusal(error)
            # They lead back to the call: a cycle that would keep its body until a full collection.
            call.client, call.gone = None, never
            if task := await self._tasks.task_for(request, reply):
                return task
            result = partial(tools.result, reply, is_modern(request))
            return await off_loop(result) if reply.files else result()

        try:
            call = self._call_for(request)
        except RequestError as error:
            return tools.refusal(error)
        # As text, the arguments meet the same limits as on every other route.
        given = (params.arguments or {})[_AS_SENT]
        call.tool = params.name
        call.arguments = await off_loop_if_large(given, lambda: json.dumps(given))
        client = self._client_of(request, call)
        return await client.answer(work)

    async def _call(self, request: Request, call: Call, client: Client) -> Reply:
        if call.profile.asks_user and client.shows_forms:
            sender = self._channel_of(request).sender or Identity("profile", call.profile.id)
            if user := as_user(self._service, sender, call.caller):
                return await call_and_confirm(self._service, call, client, user)
        return await self._service.pipeline.call(call)

    async def _list(self, request: Request, _: object) -> Message:
        return await self._catalog.listing(self._call_for(request), request.method)

    async def _get_prompt(self, request: Request, params: types.GetPromptRequestParams) -> Message:
        call = self._call_for(request)
        work = partial(self._catalog.prompt, call, params.name, params.arguments)
        return await self._client_of(request, call).answer(work)

    async def _read(self, request: Request, params: types.ReadResourceRequestParams) -> Message:
        call = self._call_for(request)
        work = partial(self._catalog.read, call, params.uri)
        return await self._client_of(request, call).answer(work)

    async def _complete(self, request: Request, params: types.CompleteRequestParams) -> Message:
        asked = params.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta"})
        return await self._catalog.complete(self._call_for(request), asked)

    async def _listen(
        self, request: Request, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        return await self._watch(request).listen(request, params)

    async def _initialized(self, request: Request, _: object) -> None:
        if self._channel_of(request).session is None:
            await self._watch(request).notify(request)

    def _watch(self, request: Request) -> Watch:
        return Watch(self._service, self._catalog, self._call_for(request).caller.profile)

    async def _set_log_level(
        self, request: Request, params: types.SetLevelRequestParams
    ) -> Message:
        channel = self._channel_of(request)
        channel.log_level = params.level
        if channel.session:
            await channel.session.set_log_level(params.level)
        return {}
