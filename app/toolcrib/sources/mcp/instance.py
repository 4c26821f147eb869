"""One process or session of a mounted server: its health checks, its restarts and its end.

The modules that load the SDK are imported only once a server is mounted, as that is slow.
"""

import asyncio
import logging
import math
import time
from contextvars import Context
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

import anyio

from toolcrib.core.caller import Caller, Owner
from toolcrib.core.errors import NEEDS_LOGIN, ToolcribError, ToolError
from toolcrib.core.secrets import Secrets
from toolcrib.sources.credentials import Access
from toolcrib.sources.mcp.exchange import Message
from toolcrib.sources.mcp.programs import Folder, SandboxError
from toolcrib.sources.mcp.sdk import import_with_sdk
from toolcrib.sources.mount import wait_for
from toolcrib.sources.settings import ServerSettings

if TYPE_CHECKING:
    from toolcrib.sources.mcp.connection import Connection
    from toolcrib.sources.mcp.server import Server

log = logging.getLogger(__name__)

START_SECONDS = 120  # npx and uvx may have to download it
WAIT_SECONDS = 15
"""How long a call waits for a server that is starting, or being checked."""
CHECK_SECONDS = 30
POLL_SECONDS = 10
"""Between the checks of a server that cannot say when its tools change."""
HUNG_SECONDS = 3
"""How long a server that let a call time out has to show that it still answers."""
STEADY_SECONDS = 5
"""A server that fails sooner than this after its start is not started again at once."""
NO_SESSION = (400, 404)
"""The protocol has 404 for a session that expired. Many servers answer 400."""


class Attempt(NamedTuple):
    """One way to connect: a transport, and the SDK's mode of negotiating the version."""

    sse: bool
    mode: str
    seconds: float = START_SECONDS


class _Ended(NamedTuple):
    connection: "Connection"
    cause: BaseException | None
    """None if it did not answer in time."""
    lasted: float
    """How long it was up. Negative if it never was."""


class TokenRefused(ToolError):
    """The server answered 401 to a user's token, so the request never ran."""

    def __init__(self) -> None:
        super().__init__(NEEDS_LOGIN, "The server refused the user's login. Call again.")


class Instance:
    """The shared one is started again when it fails. A user's ends, and a call starts the next."""

    def __init__(self, server: "Server", owner: Owner | None, access: Access) -> None:
        self.server = server
        self.settings = server.settings
        self.owner = owner
        self.access = access
        self.caller: Caller | None = None
        """Of the last call, if it has an owner."""
        self.folder = Folder(server.programs.home, server.name, owner)
        self.connection: Connection | None = None
        self.listed: list[Message] = []
        self.fault: str | None = None
        self.calls = 0
        self.used_at = self._check_wanted_at = time.monotonic()
        self.has_been_up = self.needs_login = self.is_kept = self.is_retired = False
        self.checked = asyncio.Event()
        """Clear while a connection attempt or a health check is pending."""
        self._check_wanted = asyncio.Event()
        self._lacks = ""
        self._tokens: list[str] = []
        self._timed_out = False
        self._place = server.limiter.slot("instances", self.settings.max_instances)
        self._life = anyio.CancelScope()
        # In no context of the call that starts it, which it outlives.
        self.task = asyncio.create_task(self._run(), context=Context())

    def keep(self) -> None:
        """Take it out of the count of `max_instances`, and never end it to make room."""
        self.is_kept = True
        self._place.release()

    def is_current(self, access: Access) -> bool:
        """Whether it started with these values, for a user who has not been erased since."""
        is_same = (access.env, access.secrets) == (self.access.env, self.access.secrets)
        return is_same and not self.folder.was_erased()

    def release(self) -> None:
        self.calls -= 1
        self.used_at = time.monotonic()
        if self.is_retired:
            self.retire()

    def retire(self) -> None:
        """Take no more calls, and end after those that are under way."""
        self.is_retired = True
        if not self.calls or self.folder.was_erased():
            # Task.cancel() would break off the SDK's clean-up too, and leave the process behind.
            self._life.cancel()

    async def stop(self) -> None:
        self._life.cancel()
        await asyncio.wait([self.task])

    async def wait_for_check(self, seconds: float = WAIT_SECONDS) -> None:
        """Wait until it is known to be up or down. If it is down, it is tried again first."""
        if self.connection is None:
            self.request_check()
        await wait_for(self.checked, self._check_wanted_at + seconds - time.monotonic())

    def require_up(self) -> None:
        """Raise the ToolError that says why a user's instance takes no call."""
        name = self.server.name
        if self.connection:
            return
        if self.needs_login and self.access.token:
            raise TokenRefused
        if self.needs_login and self.access.secrets:
            message = f"'{name}' refused this user's secret {', '.join(self.access.secrets)}."
            raise ToolError(NEEDS_LOGIN, message, mount=name)
        if self.fault:
            message = f"The MCP server '{name}' did not start for this user. The log says more."
            raise ToolError("UNAVAILABLE", f"{message} {self._lacks}".strip())
        message = f"The MCP server '{name}' has max_instances busy, or has just ended."
        raise ToolError("UNAVAILABLE", f"{message} Try again.")

    def request_check(self, *, timed_out: bool = False) -> None:
        """Ask for a health check, which also lists the tools again."""
        self._timed_out |= timed_out
        if self.checked.is_set() and not self.task.done():
            self.checked.clear()
            self._check_wanted_at = time.monotonic()
        self._check_wanted.set()

    def add_secret(self, token: str) -> None:
        """Have a login's access token blanked, as the secrets in the settings are."""
        if token not in self._tokens:
            self._tokens = [*self._tokens[-3:], token]

    def blank(self, value: Any) -> Any:
        """A JSON value without this server's secrets."""
        value = self.access.without_secrets(value)
        return Secrets(self._tokens).blank(value) if self._tokens else value

    def explain(self, error: BaseException) -> str:
        """An error's text without any value from this server's settings."""
        return self.settings.without_values(self.blank(str(error)))

    def with_refusals(self, error: str) -> str:
        """A server's error, and what its sandbox has just refused."""
        program = self.connection and self.connection.program
        notes = self.blank(program.refusals(error)) if program else ""
        return f"{error}\n{notes}" if notes else error

    def unauthorized(self) -> ToolcribError:
        self.needs_login = True
        if self.settings.is_personal:
            return ToolcribError("It answered 401")
        fix = f"Run 'toolcrib login {self.server.name}', or give its key in \"headers\""
        return ToolcribError(f"It answered 401. {fix}")

    async def _run(self) -> None:
        try:
            with self._life:
                await import_with_sdk("toolcrib.sources.mcp.relay")
                # An owner's last instance must be gone first, as the two have one HOME.
                async with self.server.limiter.slot(self.owner):
                    await self._in_its_place()
        except OSError as error:
            self.fault = f"Its folder cannot be made: {error}"
            self.server.note_down(self)
        finally:
            self.is_retired = True
            self.checked.set()

    async def _in_its_place(self) -> None:
        try:
            if self.owner or not (self.is_kept or self._place.is_full):
                await self._place.acquire()
            if self.owner:
                await asyncio.to_thread(self.folder.make)
            await self._stay_up()
        finally:
            self._place.release()
            if self.owner and self.folder.was_erased():
                with anyio.CancelScope(shield=True):
                    await asyncio.to_thread(self.folder.clear_if_erased)

    async def _stay_up(self) -> None:
        failures = 0
        while True:
            end = await self._connect()
            if end.lasted >= 0 and end.connection.status in NO_SESSION:
                await asyncio.sleep(max(0.25 - end.lasted, 0))
                continue
            self._down(end)
            if self.owner or self.settings.is_personal:
                return
            failures = 0 if end.lasted > STEADY_SECONDS else failures + 1
            self._check_wanted.clear()
            if failures:
                self.checked.set()
                await asyncio.sleep(0.25)
                await wait_for(self._check_wanted, min(2 ** min(failures, 10) / 4, CHECK_SECONDS))

    async def _connect(self) -> _Ended:
        """Try each way to connect. Returns when the connection ends, or when all have failed."""
        ends: list[_Ended] = []
        for attempt in [*self.server.attempts]:
            if self.owner and self.server.is_legacy and attempt.mode == "auto":
                continue  # some take 10 s to show it
            if attempt.sse and ends and ends[-1].connection.status not in (*NO_SESSION, 405):
                continue
            ends.append(end := await self._session(attempt))
            if end.lasted >= 0:
                return end
            if isinstance(end.cause, ToolcribError) or not (end.cause or attempt.sse):
                return end
        return ends[0]

    async def _session(self, attempt: Attempt) -> _Ended:
        """Connect, and watch the server until it fails."""
        from toolcrib.sources.mcp.connection import Connection

        connection, up_at, cause = Connection(self), math.inf, None
        # When cancelled, the SDK limits how long it waits for a hung server to close.
        scope = anyio.move_on_after(attempt.seconds)
        try:
            with scope:
                async with connection.open(attempt):
                    try:
                        pause = POLL_SECONDS if connection.must_poll else CHECK_SECONDS
                        self.server.attempts.sort(key=lambda each: each != attempt)
                        while True:
                            self._check_wanted.clear()
                            await self._up(connection, await connection.list_tools())
                            up_at, scope.deadline = min(up_at, time.monotonic()), math.inf
                            await wait_for(self._check_wanted, math.inf if self.owner else pause)
                            # It may be busy with a call, and then has as long as the call.
                            patience = 0 if self._timed_out else self.settings.timeout_seconds
                            scope.deadline = anyio.current_time() + patience + HUNG_SECONDS
                    except Exception as error:
                        cause = connection.cause_of(error)
                        scope.cancel()
                    finally:
                        self.connection = None
        except Exception as error:
            cause = connection.cause_of(error)
        return _Ended(connection, cause, time.monotonic() - up_at)

    async def _up(self, connection: "Connection", tools: list[Message]) -> None:
        server, self.listed = self.server, self.blank(tools) if self.owner else tools
        if self.owner is None and self.connection is None:
            log.info("The MCP server '%s' is up, with %d tools.", server.name, len(tools))
        await server.note_up(self, connection)
        self.connection, self.fault, self.has_been_up = connection, None, True
        self._timed_out = self.needs_login = False
        self.checked.set()

    def _down(self, end: _Ended) -> None:
        cause = "It did not answer in time" if end.cause is None else str(end.cause)
        if not isinstance(end.cause, ToolcribError | None):
            cause = f"{type(end.cause).__name__}: {cause}"
        program, stderr = end.connection.program, end.connection.stderr.decode(errors="replace")
        if isinstance(end.cause, SandboxError):
            self.fault = self._lacks = self.blank(f"{cause.rstrip('.')}.")
        else:
            cause, printed = (
                " ".join(self.settings.without_values(self.blank(text)).split())
                for text in (cause, stderr)
            )
            self._lacks = self.blank(program.why_it_failed(stderr)) if program else ""
            keys = '"command", "args" and "env"' if self.settings.command else '"url" and "headers"'
            fix = f"If this lasts, check its {keys} in the settings. {self._lacks}".strip()
            self.fault = f"{cause[:300].rstrip('.')}. {fix}"
            self.fault += f" It last printed: {printed[-500:]}" if printed else ""
        self.server.note_down(self)


def attempts(settings: ServerSettings) -> list[Attempt]:
    """The ways to connect, in order. Some older servers crash on `auto`, so `legacy` follows."""
    plain = [Attempt(False, mode) for mode in dict.fromkeys([settings.protocol, "legacy"])]
    sse = Attempt(True, "legacy")
    if settings.command or settings.type:
        return [sse] if settings.url and settings.type.lower() == "sse" else plain
    if urlsplit(settings.url).path.rstrip("/").endswith("/sse"):
        return [sse._replace(seconds=10), *plain]
    return [*plain, sse]
