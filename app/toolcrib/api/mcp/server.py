"""The SDK's server for either transport: each of MCP's methods, for the caller's profile."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from importlib.metadata import version
from typing import Any

from mcp import Method, types
from mcp.server import CallNext, HandlerResult, Server, subscriptions

from toolcrib.api.mcp import catalog, tools
from toolcrib.api.mcp.client import Channel, OpenResult, Request, as_mcp_error, call_for, channel_of
from toolcrib.auth.identity import Identity
from toolcrib.calls.call import Call
from toolcrib.core.caller import Caller
from toolcrib.core.errors import RequestError
from toolcrib.service import Service
from toolcrib.sources.mcp.exchange import Message
from toolcrib.sources.mcp.server import Server as MountedServer
from toolcrib.sources.mcp.tools import ServerTool
from toolcrib.sources.mounts import Mounts

POLL_SECONDS = 0.25
LOG_LEVEL_SECONDS = 86_400
_CHANGED: dict[str, subscriptions.ServerEvent] = {
    "tools": subscriptions.ToolsListChanged(),
    "prompts": subscriptions.PromptsListChanged(),
    "resources": subscriptions.ResourcesListChanged(),
}


def mcp_server(stdio: Channel | None = None) -> Server[Any]:
    """Over HTTP, each request brings its own channel."""
    server: Server[Any] = Server(
        "toolcrib",
        version=version("toolcrib"),
        lifespan=lambda _: nullcontext(stdio),
        # No argument travels in a header. Not told so, the SDK lists the tools for each call.
        get_tool_input_schema=lambda _: None,
    )
    server.middleware = [_middleware]  # in place of its tracing, as the pipeline makes the span
    handlers: list[tuple[str, Any, Any]] = [
        ("tools/list", types.PaginatedRequestParams, tools.list_tools),
        ("tools/call", types.CallToolRequestParams, tools.call_tool),
        ("prompts/list", types.PaginatedRequestParams, catalog.listing),
        ("prompts/get", types.GetPromptRequestParams, catalog.get_prompt),
        ("resources/list", types.PaginatedRequestParams, catalog.listing),
        ("resources/templates/list", types.PaginatedRequestParams, catalog.listing),
        ("resources/read", types.ReadResourceRequestParams, catalog.read),
        ("completion/complete", types.CompleteRequestParams, catalog.complete),
        ("subscriptions/listen", types.SubscriptionsListenRequestParams, _listen),
        ("logging/setLevel", types.SetLevelRequestParams, _set_log_level),
    ]
    for handler in handlers:
        server.add_request_handler(*handler)
    server.add_notification_handler("notifications/initialized", types.NotificationParams, _notify)
    server.extensions[tools.TASKS] = {}
    for name in ("tasks/get", "tasks/update", "tasks/cancel"):
        server.add_method(Method(name, tools.Task, OpenResult, name_param="taskId"), tools.task)
    return server


def stdio_server_for(service: Service, caller: Caller) -> Server[Any]:
    def new_call() -> Call:
        return Call(caller, service.profiles.get(caller.profile), "", None)

    return mcp_server(Channel(service, new_call, Identity("profile", caller.profile), streams=True))


async def _middleware(ctx: Request, call_next: CallNext) -> HandlerResult:
    if ctx.method == "tools/call" and ctx.params:
        # Wrapped, since the SDK would refuse arguments in a JSON string, which we can repair.
        ctx.params = {**ctx.params, "arguments": {tools.AS_SENT: ctx.params.get("arguments")}}
    try:
        result = await call_next(ctx)
        if ctx.method in ("initialize", "server/discover") and isinstance(result, dict):
            for kind in _CHANGED:
                result["capabilities"][kind] = {"listChanged": channel_of(ctx).session is None}
            if instructions := await _instructions(ctx):
                result["instructions"] = instructions
        return result
    except RequestError as error:
        raise as_mcp_error(error) from None


async def _instructions(request: Request) -> str:
    """The instructions of each mounted server from which the profile gets anything."""
    service, call = channel_of(request).service, call_for(request)
    await service.part(Mounts).before_listing(call.profile, call.caller)
    offered = service.registry.offered(call.profile)
    servers = {tool.mount for tool in offered if isinstance(tool, ServerTool)}
    servers.update(*(catalog.servers(service, call.profile, kind) for kind in catalog.KINDS))
    parts = []
    for server in sorted(servers, key=lambda each: each.name):
        if said := list(filter(None, [server.settings.description, server.instructions])):
            names = f" (its names start with {server.prefix})" if server.prefix else ""
            parts += [f"# {server.name}{names}", *said]
    return "\n\n".join(parts)


async def _set_log_level(request: Request, params: types.SetLevelRequestParams) -> Message:
    channel = channel_of(request)
    channel.log_level = params.level
    if channel.session:
        await channel.session("log level").put(params.level, LOG_LEVEL_SECONDS)
    return {}


async def _listen(request: Request, params: types.SubscriptionsListenRequestParams) -> Any:
    """Tell of changed lists, until the client leaves or the service stops."""
    bus = subscriptions.InMemorySubscriptionBus()
    handler = subscriptions.ListenHandler(bus)
    params.notifications.resource_subscriptions = None
    call_for(request)  # a faulty `_meta` is refused now
    watching = asyncio.create_task(_watch(request, lambda kind: bus.publish(_CHANGED[kind])))
    watching.add_done_callback(lambda _: handler.close())
    try:
        return await handler(request, params)
    finally:
        watching.cancel()


async def _notify(request: Request, _: object) -> None:
    """Tell of changed lists with no subscription, as up to 2025-11-25. It needs stdio."""
    senders = {
        "tools": request.session.send_tool_list_changed,
        "prompts": request.session.send_prompt_list_changed,
        "resources": request.session.send_resource_list_changed,
    }
    if channel_of(request).session is None:
        await _watch(request, lambda kind: senders[kind]())


async def _watch(request: Request, tell: Callable[[str], Awaitable[None]]) -> None:
    """Poll the profile's lists. Each worker has all that it needs in memory."""
    service, caller = channel_of(request).service, call_for(request).caller
    seen: dict[str, object] = {}
    own: dict[str, object] = {}  # what the user's logins list, which outlasts an idle instance
    made_from = None
    while not service.pipeline.deadlines.stopping:
        with suppress(RequestError):  # a broken profile: notify once it works again
            profile, before = service.profiles.get(caller.profile), dict(seen)
            for kind in catalog.KINDS:
                seen[kind] = [(s, s.changes[kind]) for s in catalog.servers(service, profile, kind)]
            for name, mount in service.part(Mounts).mounts.items():
                if isinstance(mount, MountedServer) and (got := mount.tools_for(profile, caller)):
                    own = own | {name: got}
            if made_from != (profile, service.registry.tools, own):
                made_from = profile, service.registry.tools, own
                seen["tools"] = profile.model_dump(), service.registry.offered(profile), own
            for kind in before:
                if seen[kind] != before[kind]:
                    await tell(kind)
        await asyncio.sleep(POLL_SECONDS)
