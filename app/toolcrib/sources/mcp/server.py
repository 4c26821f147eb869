"""One mounted server: its health checks, and its restarts.

The modules that load the SDK are imported only once a server is mounted, as that is slow.
"""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

import anyio

from toolcrib.core.errors import ToolcribError
from toolcrib.core.secrets import Secrets
from toolcrib.db import Database
from toolcrib.sources.credentials import Credentials
from toolcrib.sources.mcp.exchange import Message
from toolcrib.sources.mcp.sdk import import_with_sdk
from toolcrib.sources.mount import LIST_WAIT_SECONDS, Mount, wait_for
from toolcrib.sources.settings import ServerSettings

if TYPE_CHECKING:
    from toolcrib.sources.mcp.connection import Connection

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


class Server(Mount):
    settings: ServerSettings

    def __init__(
        self,
        name: str,
        prefix: str,
        changed: Callable[[], None],
        settings: ServerSettings,
        home: Path,
        db: Database,
        credentials: Credentials,
    ) -> None:
        super().__init__(name, prefix, changed)
        self.settings = settings
        self.home = home
        self.db = db
        self.credentials = credentials
        self._listed: list[Message] = []
        self.instructions = ""
        self.changes: Counter[str] = Counter()
        """How often its "prompts" and its "resources" may have changed."""
        self.connection: Connection | None = None
        self.needs_login = False
        self._tokens: list[str] = []
        self._attempts = _attempts(settings)
        self._checked = asyncio.Event()
        """Clear while a connection attempt or a health check is pending."""
        self._check_wanted = asyncio.Event()
        self._check_wanted_at = self._created_at = time.monotonic()
        self._timed_out = False
        self._life = anyio.CancelScope()
        self._task = asyncio.create_task(self._run())

    @property
    def is_up(self) -> bool:
        return self.connection is not None

    async def stop(self) -> None:
        # Task.cancel() would break off the SDK's clean-up too, and leave the process behind.
        self._life.cancel()
        await asyncio.wait([self._task])

    async def wait_for_check(self, seconds: float = WAIT_SECONDS) -> None:
        """Wait until it is known to be up or down. If it is down, it is tried again first."""
        if self.connection is None:
            self.request_check()
        await wait_for(self._checked, self._check_wanted_at + seconds - time.monotonic())

    async def before_listing(self) -> None:
        is_new = time.monotonic() - self._created_at < LIST_WAIT_SECONDS
        if self.needs_login or (is_new and not (self.fault or self.connection)):
            await self.wait_for_check(LIST_WAIT_SECONDS)

    def request_check(self, *, timed_out: bool = False) -> None:
        """Ask for a health check, which also lists the tools again."""
        self._timed_out |= timed_out
        if self._checked.is_set():
            self._checked.clear()
            self._check_wanted_at = time.monotonic()
        self._check_wanted.set()

    def add_secret(self, token: str) -> None:
        """Have a login's access token blanked, as the secrets in the settings are."""
        if token not in self._tokens:
            self._tokens = [*self._tokens[-3:], token]

    def blank(self, value: Any) -> Any:
        """A JSON value without this server's secrets."""
        value = self.settings.without_secrets(value)
        return Secrets(self._tokens).blank(value) if self._tokens else value

    def explain(self, error: BaseException) -> str:
        """An error's text without any value from this server's settings."""
        return self.settings.without_values(self.blank(str(error)))

    def unauthorized(self) -> ToolcribError:
        self.needs_login = True
        return ToolcribError(
            f"It answered 401. Run 'toolcrib login {self.name}', or give its key in \"headers\""
        )

    async def _run(self) -> None:
        with self._life:
            await import_with_sdk("toolcrib.sources.mcp.relay")
            failures = 0
            while True:
                end = await self._connect()
                if end.lasted >= 0 and end.connection.status in NO_SESSION:
                    await asyncio.sleep(max(0.25 - end.lasted, 0))
                    continue
                self._down(end)
                failures = 0 if end.lasted > STEADY_SECONDS else failures + 1
                self._check_wanted.clear()
                if failures:
                    self._checked.set()
                    await asyncio.sleep(0.25)
                    pause = min(2 ** min(failures, 10) / 4, CHECK_SECONDS)
                    await wait_for(self._check_wanted, pause)

    async def _connect(self) -> _Ended:
        """Try each way to connect. Returns when the connection ends, or when all have failed."""
        ends: list[_Ended] = []
        for attempt in self._attempts:
            if attempt.sse and ends and ends[-1].connection.status not in (*NO_SESSION, 405):
                continue
            ends.append(end := await self._session(attempt))
            if end.lasted >= 0:
                self._attempts.sort(key=lambda each: each != attempt)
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
                        while True:
                            self._check_wanted.clear()
                            await self._up(connection, await connection.list_tools())
                            up_at, scope.deadline = min(up_at, time.monotonic()), math.inf
                            await wait_for(self._check_wanted, pause)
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
        from toolcrib.sources.mcp.relay import tools_of

        self.left_out = [f"'{name}', which is not a valid tool." for name in connection.left_out]
        if tools != self._listed:
            self.tools, self._listed = await asyncio.to_thread(tools_of, self, tools), tools
            self.changed()
        if self.connection is None:
            log.info("The MCP server '%s' is up, with %d tools.", self.name, len(tools))
            self.instructions = self.blank(connection.client.instructions or "")
            self.changes.update(["prompts", "resources"])
        self.connection, self.fault = connection, None
        self._timed_out = self.needs_login = False
        self._checked.set()

    def _down(self, end: _Ended) -> None:
        was_down = self.fault is not None
        cause = "It did not answer in time" if end.cause is None else str(end.cause)
        if not isinstance(end.cause, ToolcribError | None):
            cause = f"{type(end.cause).__name__}: {cause}"
        cause, printed = (
            " ".join(self.settings.without_values(self.blank(text)).split())
            for text in (cause, end.connection.stderr.decode(errors="replace"))
        )
        keys = '"command", "args" and "env"' if self.settings.command else '"url" and "headers"'
        self.fault = f"{cause[:300].rstrip('.')}. If this lasts, check its {keys} in the settings."
        self.fault += f" It last printed: {printed[-500:]}" if printed else ""
        if not was_down:
            log.error("The MCP server '%s' is down, and is tried again. %s", self.name, self.fault)


def _attempts(settings: ServerSettings) -> list[Attempt]:
    """The ways to connect, in order. Some older servers crash on `auto`, so `legacy` follows."""
    plain = [Attempt(False, mode) for mode in dict.fromkeys([settings.protocol, "legacy"])]
    sse = Attempt(True, "legacy")
    if settings.command or settings.type:
        return [sse] if settings.url and settings.type.lower() == "sse" else plain
    if urlsplit(settings.url).path.rstrip("/").endswith("/sse"):
        return [sse._replace(seconds=10), *plain]
    return [*plain, sse]
