"""The service's side of the fork server: sends it commands, and receives their outcomes."""

import asyncio
import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio

from toolcrib.core.home import PACKAGE
from toolcrib.sandbox.launch import Launch, Outcome

# An empty stand-in for the package keeps pydantic and the rest out of the fork server.
_BOOT = """import sys
sys.modules["toolcrib"] = package = type(sys)("toolcrib")
package.__path__ = sys.argv[1:]
from toolcrib.sandbox.keeper import main
main()"""


class Launcher:
    def __init__(self) -> None:
        self._forkserver: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    async def run(
        self,
        launch: Launch,
        on_start: Callable[[], object],
        stop: asyncio.Future[Any],
        channel: socket.socket | None = None,
    ) -> Outcome:
        """Raises OSError if it could not be run.

        The command ends early when `stop` is done, or this is cancelled. `channel` takes its
        connections to the proxy.
        """
        if sys.platform == "win32":
            on_start()
            return await _run_in_thread(launch, stop)
        loop = asyncio.get_running_loop()
        ours, theirs = socket.socketpair()

        def hang_up(_: object) -> None:
            with suppress(OSError):
                ours.shutdown(socket.SHUT_WR)

        with ours:
            with theirs:
                sockets = [theirs, channel] if channel else [theirs]
                socket.send_fds(self._connect(), [b"."], [each.fileno() for each in sockets])
            ours.setblocking(False)
            await loop.sock_sendall(ours, pickle.dumps(launch))
            stop.add_done_callback(hang_up)
            await loop.sock_recv(ours, 1)
            on_start()
            reply = b""
            while data := await loop.sock_recv(ours, 256 * 1024):
                reply += data
        # Only the keeper holds the other end: the command never does.
        outcome = pickle.loads(reply) if reply else OSError("its keeper was killed")
        if not isinstance(outcome, Outcome):
            raise outcome
        return outcome

    def close(self) -> None:
        if self._forkserver:
            process, channel = self._forkserver
            self._forkserver = None
            channel.close()
            process.wait()

    def _connect(self) -> socket.socket:
        if self._forkserver is None or self._forkserver[0].poll() is not None:
            self.close()
            ours, theirs = socket.socketpair()
            with theirs:
                # A session with no terminal: no command can type into the operator's.
                process = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOT, str(PACKAGE)],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    env={k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"},
                    start_new_session=True,
                )
            self._forkserver = process, ours
        return self._forkserver[1]


async def _run_in_thread(launch: Launch, stop: asyncio.Future[Any]) -> Outcome:
    from toolcrib.sandbox.keeper import keep

    cancelled = threading.Event()
    try:
        return await anyio.to_thread.run_sync(
            keep,
            launch,
            lambda: not (cancelled.is_set() or stop.done()),
            abandon_on_cancel=True,
            limiter=anyio.CapacityLimiter(1),
        )
    finally:
        cancelled.set()
