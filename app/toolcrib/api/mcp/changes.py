"""Telling a client that its profile's tools, prompts or resources have changed."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from mcp import types
from mcp.server import subscriptions
from mcp.server.subscriptions import ServerEvent

from toolcrib.api.mcp.catalog import Catalog
from toolcrib.api.mcp.channel import Request
from toolcrib.core.errors import RequestError
from toolcrib.service import Service

POLL_SECONDS = 0.25

_TOOLS = subscriptions.ToolsListChanged()
_OTHERS: dict[str, ServerEvent] = {
    "prompts": subscriptions.PromptsListChanged(),
    "resources": subscriptions.ResourcesListChanged(),
}


class Watch:
    """Polls one profile's lists for changes. Each worker has all that it needs in memory."""

    def __init__(self, service: Service, catalog: Catalog, profile_id: str) -> None:
        self._service = service
        self._catalog = catalog
        self._profile_id = profile_id
        self._sources: tuple[object, object] = (None, None)
        self._seen: dict[ServerEvent, object] = {}
        self._changes()

    async def listen(
        self, request: Request, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        """Serve one `subscriptions/listen`, until the client leaves or the service stops."""
        bus = subscriptions.InMemorySubscriptionBus()
        handler = subscriptions.ListenHandler(bus)
        params.notifications.resource_subscriptions = None
        watching = asyncio.create_task(self._poll(bus.publish))
        watching.add_done_callback(lambda _: handler.close())
        try:
            return await handler(request, params)
        finally:
            watching.cancel()

    async def notify(self, request: Request) -> None:
        """Send change notifications with no subscription, as up to 2025-11-25. It needs stdio."""
        session = request.session
        senders: dict[ServerEvent, Callable[[], Awaitable[None]]] = {
            _TOOLS: session.send_tool_list_changed,
            _OTHERS["prompts"]: session.send_prompt_list_changed,
            _OTHERS["resources"]: session.send_resource_list_changed,
        }
        await self._poll(lambda event: senders[event]())

    async def _poll(self, send: Callable[[ServerEvent], Awaitable[None]]) -> None:
        while not self._service.pipeline.deadlines.stopping:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(RequestError):  # a broken profile: notify once it works again
                for event in self._changes():
                    await send(event)

    def _changes(self) -> list[ServerEvent]:
        registry, profile = self._service.registry, self._service.profiles.get(self._profile_id)
        now: dict[Any, object] = {
            event: [(each, each.changes[kind]) for each in self._catalog.servers(profile, kind)]
            for kind, event in _OTHERS.items()
        }
        if self._sources[0] is not profile or self._sources[1] is not registry.tools:
            self._sources = profile, registry.tools
            now[_TOOLS] = profile.model_dump(), registry.offered(profile)
        changed = [event for event in now if now[event] != self._seen.get(event)]
        self._seen |= now
        return changed
