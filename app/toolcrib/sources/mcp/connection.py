"""One connection to a mounted server, with its notifications and questions. Slow to import."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import httpx2
from mcp import Client, MCPError, types
from mcp.client import MCPMessage, SendNext
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import SubscriptionLost
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from opentelemetry import propagate
from pydantic import TypeAdapter

from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core.errors import ToolError
from toolcrib.sources.login import login_of
from toolcrib.sources.mcp.exchange import Exchange, Message, current
from toolcrib.sources.mcp.instance import Attempt, Instance
from toolcrib.sources.mcp.programs import Program
from toolcrib.sources.mcp.results import normalize_result
from toolcrib.sources.mcp.stdio import MESSAGE_BYTES, pipes

MAX_PAGES = 1000

# These log URLs, and what a server prints. The mount reports each failure, less its secrets.
for name in ("mcp.client", "client", "httpx2"):
    logging.getLogger(name).setLevel(logging.CRITICAL)

_MESSAGE: TypeAdapter[Any] = TypeAdapter(Message)
_ASKED_NOBODY = "The user cannot be asked: this call has no client that shows questions."
_tls = cache(httpx2.create_ssl_context)
"""Each user's session has a client, and reading the certificates for each is slow."""


class Connection:
    client: Client

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self.program: Program | None = None
        self._exchanges: list[Exchange] = []
        self.stderr = bytearray()
        self.status: int | None = None
        """The HTTP status of the last request that the mount made for itself."""
        self.left_out: set[str] = set()
        self._logged_in = False

    @asynccontextmanager
    async def open(self, attempt: Attempt) -> AsyncIterator[None]:
        self.client = Client(
            self._streams(attempt.sse),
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

    async def send(self, method: str, params: Message, exchange: Exchange) -> Message:
        """Send one request, and pass its progress on to the exchange's client."""

        async def report(progress: float, total: float | None, message: str | None) -> None:
            exchange.requester.progress(progress, total, self._instance.blank(message))

        request = types.Request[Message, str](method=method, params=params)
        progress = report if exchange.requester.expect_progress() else None
        exchange.status = None
        self._exchanges.append(exchange)
        try:
            result: Message = await self.client.session.send_request(
                request, _MESSAGE, progress_callback=progress
            )
            return result
        finally:
            self._exchanges.remove(exchange)

    async def list_tools(self) -> list[Message]:
        """Every page of tools. Only the SDK's own method notes which arguments go in headers."""
        tools: list[types.Tool] = []
        cursor = None
        self.left_out.clear()
        for _ in range(MAX_PAGES):
            try:
                page = await self.client.list_tools(cursor=cursor)
            except MCPError as error:
                has_tools = self.client.server_capabilities.tools
                if error.code == types.METHOD_NOT_FOUND and not has_tools:
                    break  # it has only resources or prompts
                raise
            tools += page.tools
            if page.next_cursor in (None, "", cursor):
                break
            cursor = page.next_cursor
        return [tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in tools]

    def cause_of(self, error: BaseException) -> BaseException:
        """What ended the connection, from within the SDK's task groups."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        refused = isinstance(error.__cause__ or error, AuthorizationRequiredError)
        return self._instance.unauthorized() if refused else error

    @asynccontextmanager
    async def _streams(self, sse: bool) -> AsyncIterator[Any]:
        """The SDK's transport: a program's pipes, or one of the two over HTTP."""
        instance, settings = self._instance, self._instance.settings
        async with AsyncExitStack() as stack:
            transport: Any
            if settings.command:
                programs = instance.server.programs
                start = programs, settings, instance.access.env, instance.folder, instance.owner
                self.program = await asyncio.to_thread(Program, *start)
                transport = pipes(self.program, programs.launcher, self.stderr)
            elif sse:
                http = await self._http_client()
                transport = sse_client(
                    settings.url,
                    httpx_client_factory=lambda *_, **__: http,
                    max_sse_event_size=MESSAGE_BYTES,
                )
            else:
                http = await stack.enter_async_context(await self._http_client())
                transport = streamable_http_client(
                    settings.url, http_client=http, max_sse_event_size=MESSAGE_BYTES
                )
            reader, writer = await stack.enter_async_context(transport)
            yield _Reader(reader, self._instance.request_check), writer

    async def _http_client(self) -> httpx2.AsyncClient:
        server, settings = self._instance.server, self._instance.settings
        login = login_of(server.credentials.vault, server.name, settings)
        has_header = "authorization" in map(str.lower, settings.headers)
        if not (has_header or settings.has_users_token):
            try:
                self._logged_in = await login.get_tokens() is not None
            except OAuthError as error:  # with no database, as for `doctor`, there is no login
                if isinstance(error.__cause__, ToolError):  # there is one, but not its key
                    raise error.__cause__ from None
        return httpx2.AsyncClient(
            headers=self._instance.access.headers,
            verify=_tls(),
            auth=login if self._logged_in else None,
            timeout=None,
            event_hooks={"request": [self._before_request], "response": [self._after_response]},
        )

    async def _before_request(self, request: httpx2.Request) -> None:
        if exchange := current.get():
            request.headers.update(exchange.headers)
            propagate.inject(request.headers)
        else:
            request.headers.update(self._instance.access.headers)  # a user's token changes
        if self._logged_in:
            token = request.headers.get("authorization", "").removeprefix("Bearer ")
            self._instance.add_secret(token)

    async def _after_response(self, response: httpx2.Response) -> None:
        if exchange := current.get():
            # Later requests in its context are answers to the server, or follow a refresh.
            if exchange.status in (None, 401):
                exchange.status = response.status_code
        elif response.request.method == "POST" or self.status is None:
            self.status = response.status_code
            if self.status == 401 and not self._logged_in:
                raise self._instance.unauthorized()  # the SDK would name no cause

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
        left_out = self.left_out if message.method == "tools/list" else None
        work = partial(normalize_result, message.method, spoken, result, left_out)
        return await off_loop_if_large(result, work)

    def _addressee(self) -> Exchange | None:
        """The call that a message is about. On stdio, None if it could be two callers'."""
        if exchange := current.get():
            return exchange if exchange.is_open else None
        if any(each.caller != self._exchanges[0].caller for each in self._exchanges):
            return None
        return min(reversed(self._exchanges), key=lambda each: each.asking, default=None)

    async def _elicit(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        if (exchange := self._addressee()) is None:
            return types.ErrorData(code=types.INVALID_REQUEST, message=_ASKED_NOBODY)
        given = params.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta"})
        question = {"method": "elicitation/create", "params": self._instance.blank(given)}
        try:
            answers = await exchange.ask({"answer": question})
        except ToolError as error:
            return types.ErrorData(code=types.INVALID_REQUEST, message=str(error))
        return types.ElicitResult.model_validate(answers.get("answer") or {"action": "cancel"})

    async def _notice(self, message: object) -> None:
        match message:
            case types.ToolListChangedNotification():
                self._instance.request_check()
            case types.PromptListChangedNotification():
                self._instance.server.changes["prompts"] += 1
            case types.ResourceListChangedNotification():
                self._instance.server.changes["resources"] += 1
            case types.LoggingMessageNotification(params=entry) if exchange := self._addressee():
                said = entry.model_dump(mode="json", include={"level", "logger", "data"})
                exchange.requester.log(self._instance.blank(said))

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


class _Reader:
    """A read stream that calls `ended` when it ends. The SDK would fail only the next request."""

    def __init__(self, stream: Any, ended: Callable[[], None]) -> None:
        self._stream = stream
        self._ended = ended

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> Any:
        return aiter(self._stream)

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        self._ended()
        await self._stream.aclose()
