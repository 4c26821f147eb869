"""One mounted server: kept connected, checked when in doubt, and started again when it fails."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from toolcrib.core.errors import ToolcribError, ToolError
from toolcrib.sources.mcp.settings import ServerSettings

if TYPE_CHECKING:
    from mcp import Client, types

log = logging.getLogger(__name__)

START_SECONDS = 120  # npx and uvx may have to download it
WAIT_SECONDS = 15
"""How long a call waits for a server that is starting, or being checked."""
CHECK_SECONDS = 30
HUNG_SECONDS = 3
"""How long a server that let a call time out has to show that it still answers."""
STEADY_SECONDS = 5
"""A server that fails sooner than this after its start is not started again at once."""


class Server:
    def __init__(
        self, name: str, settings: ServerSettings, home: Path, listed: Callable[["Server"], None]
    ) -> None:
        self.name = name
        self.settings = settings
        self.tools: list[types.Tool] = []
        """As last listed. They stay while the server is down, so that prompt caches hold."""
        self.client: Client | None = None
        self.fault: str | None = None
        self._home = home
        self._listed = listed
        self._known = asyncio.Event()
        """Set while we are sure whether it is up or down."""
        self._doubted = asyncio.Event()
        self._doubted_at = self.created_at = time.monotonic()
        self._timed_out = False
        self._life = anyio.CancelScope()
        self._task = asyncio.create_task(self._run())

    async def stop(self) -> None:
        # Task.cancel() would break off the SDK's clean-up too, and leave the process behind.
        self._life.cancel()
        await asyncio.wait([self._task])

    async def settle(self, seconds: float = WAIT_SECONDS) -> None:
        """Wait until it is known to be up or down. If it is down, it is tried again first."""
        if self.client is None:
            self._doubt()
        await _wait(self._known, self._doubted_at + seconds - time.monotonic())

    async def call(self, tool: str, arguments: dict[str, Any]) -> str:
        from mcp import MCPError, types
        from mcp.shared.exceptions import ConnectionClosedError

        from toolcrib.sources.mcp.client import text_of

        if (client := self.client) is None:
            raise down(self.name)
        try:
            result = await client.call_tool(tool, arguments)
        except asyncio.CancelledError:
            self._timed_out = True
            self._doubt()
            raise
        except Exception as error:
            message = self.settings.without_values(str(error))
            if isinstance(error, MCPError) and error.code == types.INVALID_PARAMS:
                raise ToolError("INVALID_ARGUMENTS", message) from None
            # A tool's failure and a proxy's look alike. A check tells them apart.
            self._doubt()
            if not isinstance(error, ConnectionClosedError):
                await self.settle()
                if self.client is client:
                    raise ToolError("TOOL_FAILED", message) from None
            message = f"The MCP server '{self.name}' went down in this call. It may be partly done."
            raise ToolError("UNAVAILABLE", message) from None
        text: str = self.settings.without_secrets(text_of(result))
        if result.is_error:
            raise ToolError("TOOL_FAILED", text)
        return text

    def _doubt(self) -> None:
        if self._known.is_set():
            self._known.clear()
            self._doubted_at = time.monotonic()
        self._doubted.set()

    async def _run(self) -> None:
        with self._life:
            await asyncio.to_thread(import_module, "toolcrib.sources.mcp.client")
            failures = 0
            while True:
                # Some servers crash on the newer opening, and some may know no other.
                lasted = await self._session("auto" if failures % 2 else "legacy")
                failures = 0 if lasted > STEADY_SECONDS else failures + 1
                self._doubted.clear()
                if failures:
                    self._known.set()
                    await asyncio.sleep(0.25)
                    await _wait(self._doubted, min(2 ** min(failures, 10) / 4, CHECK_SECONDS))

    async def _session(self, mode: str) -> float:
        """Connect, and watch the server until it fails. Returns how long it was up."""
        from toolcrib.sources.mcp.client import connect, list_tools

        stderr, up_at, cause = bytearray(), math.inf, "It did not answer in time"
        # Left through a cancelled scope, the SDK bounds its goodbye to a server that hangs.
        scope = anyio.move_on_after(START_SECONDS)
        try:
            with scope:
                async with connect(self.settings, self._home, mode, stderr, self._doubt) as client:
                    try:
                        while True:
                            self._doubted.clear()
                            self._up(client, await list_tools(client))
                            up_at, scope.deadline = min(up_at, time.monotonic()), math.inf
                            await _wait(self._doubted, CHECK_SECONDS)
                            # It may be busy with a call, and then has as long as the call.
                            patience = 0 if self._timed_out else self.settings.timeout_seconds
                            scope.deadline = anyio.current_time() + patience + HUNG_SECONDS
                    except Exception as error:
                        cause = _cause(error)
                        scope.cancel()
                    finally:
                        self.client = None
        except Exception as error:
            cause = _cause(error)
        self._down(cause, stderr.decode(errors="replace"))
        return time.monotonic() - up_at

    def _up(self, client: "Client", tools: "list[types.Tool]") -> None:
        if tools != self.tools:
            self.tools = tools
            self._listed(self)
        if self.client is None:
            log.info("The MCP server '%s' is up, with %d tools.", self.name, len(tools))
        self.client, self.fault, self._timed_out = client, None, False
        self._known.set()

    def _down(self, cause: str, stderr: str) -> None:
        was_down = self.fault is not None
        cause, printed = (
            " ".join(self.settings.without_values(t).split()) for t in (cause, stderr)
        )
        keys = '"command", "args" and "env"' if self.settings.command else '"url" and "headers"'
        self.fault = f"{cause[:300].rstrip('.')}. If this lasts, check its {keys} in the settings."
        self.fault += f" It last printed: {printed[-500:]}" if printed else ""
        if not was_down:
            log.error("The MCP server '%s' is down, and is tried again. %s", self.name, self.fault)


def down(name: str) -> ToolError:
    message = f"The MCP server '{name}' is down, or still starting. Try again in a minute."
    return ToolError("UNAVAILABLE", message)


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) if isinstance(error, ToolcribError) else f"{type(error).__name__}: {error}"


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
