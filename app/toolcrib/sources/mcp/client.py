"""One connection to a mounted server, with its notifications and questions. Slow to import."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import httpx2
from mcp import Client, MCPError, types
from mcp.client import MCPMessage, SendNext
from mcp.client.oauth import OAuthError
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.dispatcher import ProgressFnT
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from opentelemetry import propagate
from pydantic import TypeAdapter

from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core.errors import ToolError
from toolcrib.core.placeholders import fill_headers
from toolcrib.sources.mcp import transport
from toolcrib.sources.mcp.exchange import Exchange, Message, current
from toolcrib.sources.mcp.login import login_of
from toolcrib.sources.mcp.normalize import normalize_result

if TYPE_CHECKING:
    from toolcrib.sources.mcp.server import Attempt, Server

MAX_PAGES = 1000

# These log URLs, and what a server prints. The mount reports each failure, less its secrets.
for name in ("mcp.client", "client", "httpx2"):
    logging.getLogger(name).setLevel(logging.CRITICAL)

_MESSAGE: TypeAdapter[Any] = TypeAdapter(Message)
_ASKED_NOBODY = "The user cannot be asked: this call has no client that shows questions."


class Connection:
    client: Client

    def __init__(self, server: "Server") -> None:
        self._server = server
        self.exchanges: list[Exchange] = []
        self.stderr = bytearray()
        self.status: int | None = None
        """The HTTP status of the last request that the mount made for itself."""
        self.left_out: set[str] = set()
        self._logged_in = False

    @asynccontextmanager
    async def open(self, attempt: "Attempt") -> AsyncIterator[None]:
        server, settings = self._server, self._server.settings
        if settings.command:
            streams = transport.over_stdio(settings, server.home, self.stderr)
        else:
            over = transport.over_sse if attempt.sse else transport.over_http
            streams = over(settings.url, await self._http_client())
        self.client = Client(
            transport.watched(streams, server.request_check),
            mode=attempt.mode,
            cache=None,
            validate_tool_results=False,
            message_handler=self._notice,
            elicitation_callback=self._elicit,
            middleware=[self._adapt],
            client_info=types.Implementation(name="toolcrib", version=version("toolcrib")),
        )
        async with self.client:
            listening = asyncio.create_task(self._listen())
            try:
                yield
            finally:
                listening.cancel()

    @property
    def is_modern(self) -> bool:
        return self.client.protocol_version in MODERN_PROTOCOL_VERSIONS

    @property
    def must_poll(self) -> bool:
        """Whether the server cannot notify us when its tools change."""
        tools = self.client.server_capabilities.tools
        return self.is_modern and not (tools and tools.list_changed)

    async def send(
        self, method: str, params: Message, progress: ProgressFnT | None = None
    ) -> Message:
        request = types.Request[Message, str](method=method, params=params)
        result: Message = await self.client.session.send_request(
            request, _MESSAGE, progress_callback=progress
        )
        return result

    async def list_tools(self) -> list[Message]:
        """Every page of tools. Only the SDK's own method notes which arguments go in headers."""
        tools: list[types.Tool] = []
        cursor = None
        self.left_out.clear()
        for _ in range(MAX_PAGES):
            try:
                page = await self.client.list_tools(cursor=cursor)
            except MCPError as error:
                if (
                    error.code == types.METHOD_NOT_FOUND
                    and not self.client.server_capabilities.tools
                ):
                    break  # it has only resources or prompts
                raise
            tools += page.tools
            if page.next_cursor in (None, "", cursor):
                break
            cursor = page.next_cursor
        return [tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in tools]

    async def _http_client(self) -> httpx2.AsyncClient:
        settings = self._server.settings
        login = login_of(settings, self._server.db)
        if "authorization" not in map(str.lower, settings.headers):
            with suppress(OAuthError):  # with no database, as for `doctor`, there is no login
                self._logged_in = await login.get_tokens() is not None
        return httpx2.AsyncClient(
            headers=fill_headers(settings.headers, None),
            auth=login if self._logged_in else None,
            timeout=None,
            event_hooks={"request": [self._before_request], "response": [self._after_response]},
        )

    async def _before_request(self, request: httpx2.Request) -> None:
        if exchange := current.get():
            request.headers.update(exchange.headers)
            propagate.inject(request.headers)
        if self._logged_in:
            self._server.add_secret(
                request.headers.get("authorization", "").removeprefix("Bearer ")
            )

    async def _after_response(self, response: httpx2.Response) -> None:
        if exchange := current.get():
            # Later requests in its context are answers to the server, or follow a refresh.
            if exchange.status in (None, 401):
                exchange.status = response.status_code
        elif response.request.method == "POST" or self.status is None:
            self.status = response.status_code
            if self.status == 401 and not self._logged_in:
                raise self._server.unauthorized()  # the SDK would say only that there was an error

    async def _adapt(self, message: MCPMessage[Any], call_next: SendNext) -> Message:
        """Declare the capabilities of this request's own client, and normalize the reply."""
        if types.CLIENT_CAPABILITIES_META_KEY in message.meta and (exchange := current.get()):
            requester = exchange.requester
            # Never roots: they would let a client choose the folders that the server reaches.
            can = {k: v for k, v in requester.capabilities.items() if k != "roots"}
            claims = {types.CLIENT_CAPABILITIES_META_KEY: can}
            message = message.with_meta({**claims, types.LOG_LEVEL_META_KEY: requester.log_level})
        result = await call_next(message)
        if message.is_notification or (spoken := message.context.protocol_version) is None:
            return result
        left_out = self.left_out if message.method == "tools/list" else set()
        work = partial(normalize_result, message.method, spoken, result, left_out.add)
        return await off_loop_if_large(result, work)

    def _addressee(self) -> Exchange | None:
        """The call that a message is about. On stdio, None if it could be two callers'."""
        if exchange := current.get():
            return exchange if exchange.is_open else None
        if any(each.caller != self.exchanges[0].caller for each in self.exchanges):
            return None
        return min(reversed(self.exchanges), key=lambda each: each.asking, default=None)

    async def _elicit(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        if (exchange := self._addressee()) is None:
            return types.ErrorData(code=types.INVALID_REQUEST, message=_ASKED_NOBODY)
        given = params.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta"})
        question = {"method": "elicitation/create", "params": self._server.blank(given)}
        try:
            answers = await exchange.ask({"answer": question})
        except ToolError as error:
            return types.ErrorData(code=types.INVALID_REQUEST, message=str(error))
        return types.ElicitResult.model_validate(answers.get("answer") or {"action": "cancel"})

    async def _notice(self, message: object) -> None:
        match message:
            case types.ToolListChangedNotification():
                self._server.request_check()
            case types.PromptListChangedNotification():
                self._server.changes["prompts"] += 1
            case types.ResourceListChangedNotification():
                self._server.changes["resources"] += 1
            case types.LoggingMessageNotification(params=entry) if exchange := self._addressee():
                said = entry.model_dump(mode="json", include={"level", "logger", "data"})
                exchange.requester.log(self._server.blank(said))

    async def _listen(self) -> None:
        """Subscribe to list changes, as 2026-07-28 requires. `_notice` gets the events."""
        can = self.client.server_capabilities
        tools, prompts, resources = (
            bool(each and each.list_changed) for each in (can.tools, can.prompts, can.resources)
        )
        while self.is_modern and (tools or prompts or resources):
            with suppress(MCPError, SubscriptionLost):
                async with self.client.listen(
                    tools_list_changed=tools,
                    prompts_list_changed=prompts,
                    resources_list_changed=resources,
                ) as events:
                    async for _ in events:
                        pass
            await asyncio.sleep(5)
