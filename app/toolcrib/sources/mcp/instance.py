"""One process or session of a mounted server, on the SDK's client. It is never started again."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import Context
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import anyio
from mcp import Client, MCPError, types
from mcp.client import MCPMessage, SendNext
from mcp.client.oauth import AuthorizationRequiredError
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import TypeAdapter, ValidationError

from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core.caller import Caller, Owner
from toolcrib.core.errors import ToolcribError, ToolError, explain
from toolcrib.core.secrets import Secrets
from toolcrib.sources.credentials import Access
from toolcrib.sources.login import login_of
from toolcrib.sources.mcp.exchange import FOR_THE_CLIENT, Exchange, Message, Requester, current
from toolcrib.sources.mcp.listener import Listener
from toolcrib.sources.mcp.programs import Folder, Program, SandboxError
from toolcrib.sources.mcp.results import normalize_result
from toolcrib.sources.mcp.transports import TOO_LARGE, Http, Unauthorized, WatchedStream, pipes
from toolcrib.sources.mount import wait_for

if TYPE_CHECKING:
    from toolcrib.sources.mcp.server import Server

# These log URLs, and what a server prints. The mount reports each failure, less its secrets.
for name in ("mcp.client", "client", "httpx2"):
    logging.getLogger(name).setLevel(logging.CRITICAL)

START_SECONDS = 120  # npx and uvx may have to download it
SSE_SECONDS = 10
WAIT_SECONDS = 15
"""How long a call waits for a server that is starting, or being checked."""
CHECK_SECONDS = 30
POLL_SECONDS = 10
"""Between the checks of a server that cannot say when its tools change."""
HUNG_SECONDS = 3
"""How long a server that let a call time out has to show that it still answers."""
MAX_PAGES = 1000
MAX_ROUNDS = 20
NO_SESSION = (400, 404)
"""The protocol has 404 for a session that expired. Many servers answer 400."""

_MESSAGE: TypeAdapter[Any] = TypeAdapter(Message)
_CODES = {
    types.INVALID_PARAMS: "INVALID_ARGUMENTS",
    -32002: "NOT_FOUND",  # of a resource, up to 2025-11-25
    TOO_LARGE: "TOO_LARGE",
}


class NotSent(Exception):
    """The request never ran, so it may go to the next instance."""


class TokenRefused(NotSent):
    """The server answered 401 to a user's token."""


class Instance:
    """It connects, and lists the tools at each health check, until one fails or it is retired."""

    client: Client

    def __init__(self, server: "Server", owner: Owner | None, access: Access) -> None:
        self.server = server
        self.settings = server.settings
        self.owner = owner
        self.access = access
        self.caller: Caller | None = None
        """Of the last call, if it has an owner."""
        self.folder = Folder(server.mounts.home, server.name, owner)
        self.place = server.limiter.slot("instances", self.settings.max_instances)
        self.calls = 0
        self.started_at = self.used_at = self._check_wanted_at = time.monotonic()
        self.is_up = self.has_been_up = self.is_retired = self.needs_login = False
        self.fault: str | None = None
        self.lacks = ""
        """The part of the fault that a caller may hear: what its sandbox does not grant."""
        self.left_out: set[str] = set()
        self.checked = asyncio.Event()
        """Clear while it starts, and while a health check is pending."""
        self._check_wanted = asyncio.Event()
        self._timed_out = False
        self._listener = Listener(self)
        self._http = Http(lambda: self.access.headers)  # a user's token changes
        self._program: Program | None = None
        self._stderr = bytearray()
        self._life = anyio.CancelScope()
        # In no context of the call that starts it, which it outlives.
        self.task = asyncio.create_task(self._run(), context=Context())

    def is_current(self, access: Access) -> bool:
        """Whether it started with these values, for a user who has not been erased since."""
        is_same = (access.env, access.secrets) == (self.access.env, self.access.secrets)
        return is_same and not self.folder.was_erased()

    def retire(self, *, at_once: bool = False) -> None:
        """Take no more calls, and end after those that are under way."""
        self.is_retired = True
        if at_once or not self.calls or self.folder.was_erased():
            # Task.cancel() would break off the SDK's clean-up too, and leave the process behind.
            self._life.cancel()

    def request_check(self) -> None:
        if self.checked.is_set() and not self.task.done():
            self.checked.clear()
            self._check_wanted_at = time.monotonic()
        self._check_wanted.set()

    async def wait_for_check(self, seconds: float = WAIT_SECONDS) -> None:
        """Wait until it is known to be up or down, or has been in doubt for so long."""
        await wait_for(self.checked, self._check_wanted_at + seconds - time.monotonic())

    def blank(self, value: Any) -> Any:
        """A JSON value without this server's secrets."""
        value = self.access.without_secrets(value)
        return Secrets(self._http.tokens).blank(value) if self._http.tokens else value

    def with_refusals(self, error: str) -> str:
        """A server's error, and what its sandbox has just refused."""
        notes = self.blank(self._program.refusals(error)) if self._program else ""
        return f"{error}\n{notes}" if notes else error

    def _explain(self, error: object) -> str:
        """An error's text without any value from this server's settings."""
        return self.settings.without_values(self.blank(str(error)))

    # Its life.

    async def _run(self) -> None:
        try:
            with self._life:
                # An owner's last instance must be gone first, as the two have one HOME.
                async with self.server.limiter.slot(self.owner), self.place:
                    try:
                        await self._connect()
                    finally:
                        with anyio.CancelScope(shield=True):
                            await asyncio.to_thread(self.folder.clear_if_erased)
        except Exception as error:
            if not (self.has_been_up and self._http.status in NO_SESSION):
                self._note_fault(_cause_of(error))
                self.server.note_down(self)
        finally:
            self.is_retired = True
            self.checked.set()

    async def _connect(self) -> None:
        """Try each way to connect, and stay with the first that works. Ends only by an error."""
        if self.owner:
            await asyncio.to_thread(self.folder.make)
        errors: list[Exception] = []
        for way in [*self.server.ways]:
            if way == "sse" and errors and self._http.status not in (*NO_SESSION, 405):
                continue
            try:
                await self._serve(way)
            except Exception as error:
                cause = _cause_of(error)
                is_hung = isinstance(cause, TimeoutError) and way != "sse"
                if self.has_been_up or is_hung or isinstance(cause, ToolcribError):
                    raise
                errors.append(error)
        raise errors[0]

    async def _serve(self, way: str) -> None:
        client = Client(
            self._streams(sse=way == "sse"),
            mode="auto" if way == "auto" else "legacy",
            cache=None,
            validate_tool_results=False,
            message_handler=self._listener.notice,
            elicitation_callback=self._listener.elicit,
            middleware=[self._adapt],
            client_info=types.Implementation(name="toolcrib", version=version("toolcrib")),
        )
        is_guess = way == "sse" and len(self.server.ways) > 1
        with anyio.fail_after(SSE_SECONDS if is_guess else START_SECONDS) as deadline:
            async with client as self.client, anyio.create_task_group() as group:
                # An older server may take 10 s to show that it is one. The next start skips that.
                best = "legacy" if way == "auto" and not self._is_modern else way
                self.server.ways.sort(key=lambda each: each != best)
                if self._is_modern:
                    group.start_soon(self._listener.subscribe)
                try:
                    await self._watch(deadline)
                finally:
                    self.is_up, self.is_retired = False, self.has_been_up

    async def _watch(self, deadline: anyio.CancelScope) -> None:
        """Check its health, by listing its tools: now, on request, and with no owner regularly."""
        tools = self.client.server_capabilities.tools
        must_poll = self._is_modern and not (tools and tools.list_changed)
        pause = math.inf if self.owner else POLL_SECONDS if must_poll else CHECK_SECONDS
        while True:
            self._check_wanted.clear()
            listed = await self._list_tools()
            deadline.deadline = math.inf
            await self.server.note_up(self, listed)
            self.is_up = self.has_been_up = True
            self._timed_out = False
            self.checked.set()
            await wait_for(self._check_wanted, pause)
            # It may be busy with a call, and then has as long as the call.
            patience = 0 if self._timed_out else self.settings.timeout_seconds
            deadline.deadline = anyio.current_time() + patience + HUNG_SECONDS

    @asynccontextmanager
    async def _streams(self, sse: bool) -> AsyncIterator[Any]:
        mounts, settings = self.server.mounts, self.settings
        if settings.command:
            start = mounts.programs, settings, self.access.env, self.folder, self.owner
            self._program, self._stderr = await asyncio.to_thread(Program, *start), bytearray()
            transport = pipes(self._program, mounts.programs.launcher, self._stderr)
        else:
            is_given = settings.has_users_token or settings.has_authorization
            login = login_of(mounts.credentials.vault, self.server.name, settings)
            transport = self._http.streams(settings.url, None if is_given else login, sse)
        async with transport as (reader, writer):
            yield WatchedStream(reader, self.request_check), writer

    async def _list_tools(self) -> list[Message]:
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

    def _note_fault(self, cause: BaseException) -> None:
        self.needs_login = isinstance(cause, Unauthorized)
        if self.needs_login:
            fix = f" Run 'toolcrib login {self.server.name}', or give its key in \"headers\"."
            self.fault = f"It answered 401.{'' if self.settings.is_personal else fix}"
        elif isinstance(cause, SandboxError):
            self.fault = self.lacks = self.blank(f"{str(cause).rstrip('.')}.")
        else:
            said = cause if isinstance(cause, ToolcribError) else f"{type(cause).__name__}: {cause}"
            said = "It did not answer in time" if isinstance(cause, TimeoutError) else said
            stderr = self._stderr.decode(errors="replace")
            said, printed = (" ".join(self._explain(text).split()) for text in (said, stderr))
            self.lacks = self.blank(self._program.why_it_failed(stderr)) if self._program else ""
            fix = f"If this lasts, check its entry in the settings. {self.lacks}".strip()
            self.fault = f"{said[:300].rstrip('.')}. {fix}"
            self.fault += f" It last printed: {printed[-500:]}" if printed else ""

    @property
    def _is_modern(self) -> bool:
        return self.client.protocol_version in MODERN_PROTOCOL_VERSIONS

    # Requests to it.

    async def request(
        self, method: str, params: Message, caller: Caller, requester: Requester, access: Access
    ) -> Message:
        """Send it, and again with the answers for as long as the server has questions."""
        clock = asyncio.timeout(self.settings.timeout_seconds)
        exchange = Exchange(caller, requester, access.headers, clock)
        more: Message = {"inputResponses": requester.answers} if requester.answers else {}
        outer = current.set(exchange)
        self._listener.exchanges.append(exchange)
        try:
            async with clock:
                for _ in range(MAX_ROUNDS):
                    result = await self._send(method, params | more, exchange)
                    if result.get("resultType") != "input_required":
                        return result
                    more = {key: result[key] for key in ["requestState"] if key in result}
                    if questions := result.get("inputRequests"):
                        more["inputResponses"] = await exchange.ask(self.blank(questions))
                    else:
                        await asyncio.sleep(0.25)  # it is busy, and wants to be asked again
        except TimeoutError:
            self._timed_out = True
            self.request_check()
            raise
        finally:
            exchange.is_open = False
            self._listener.exchanges.remove(exchange)
            current.reset(outer)
        raise ToolError("TOOL_FAILED", f"The server still had questions after {MAX_ROUNDS} rounds.")

    async def _send(self, method: str, params: Message, exchange: Exchange) -> Message:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            exchange.requester.progress(progress, total, self.blank(message))

        request = types.Request[Message, str](method=method, params=params)
        progress = report if exchange.requester.expect_progress() else None
        exchange.status, is_modern = None, self.is_up and self._is_modern
        try:
            send = self.client.session.send_request
            result: Message = await send(request, _MESSAGE, progress_callback=progress)
            return result
        except ValidationError as error:
            message = f"The server's reply is not valid. {explain(error)}"
            raise ToolError("TOOL_FAILED", message) from None
        except Exception as error:
            is_refused = exchange.status == 401 or (exchange.status in NO_SESSION and not is_modern)
            if isinstance(error, MCPError) and error.code in FOR_THE_CLIENT:
                details = {"mcp_code": error.code, "data": self.blank(error.data)}
                raise ToolError("TOOL_FAILED", self._explain(error), **details) from None
            if exchange.status == 401 and self.access.token:
                raise TokenRefused from None
            if isinstance(error, MCPError) and error.code in _CODES and not is_refused:
                raise ToolError(_CODES[error.code], self._explain(error)) from None
            # A tool's failure and a proxy's look alike. A check tells them apart.
            self.request_check()
            if is_refused or not isinstance(error, ConnectionClosedError):
                await self.wait_for_check()
                if self.is_up:
                    message = self.with_refusals(self._explain(error))
                    raise ToolError("TOOL_FAILED", message) from None
            if is_refused:
                raise NotSent from None
            message = f"The MCP server '{self.server.name}' went down in this call."
            raise ToolError("UNAVAILABLE", f"{message} It may be partly done.") from None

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


def _cause_of(error: BaseException) -> BaseException:
    """What ended a connection, from within the SDK's task groups."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    is_refused = isinstance(error.__cause__ or error, AuthorizationRequiredError)
    return Unauthorized() if is_refused else error
