"""The service's side of the fork server: sends it commands, and receives their outcomes."""

import asyncio
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

from toolcrib.core.background import in_thread
from toolcrib.core.home import PACKAGE
from toolcrib.sandbox.keeper import keep
from toolcrib.sandbox.launch import Launch, Outcome
from toolcrib.sandbox.proxy import Proxy

# An empty stand-in for the package keeps pydantic and the rest out of the fork server.
_BOOT = """import sys
sys.modules["toolcrib"] = package = type(sys)("toolcrib")
package.__path__ = sys.argv[1:]
from toolcrib.sandbox.keeper import main
main()"""


class Connection(NamedTuple):
    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    ended: asyncio.Task[Outcome]
    """Its exit code and its stderr."""


class Launcher:
    """Runs confined programs: `run` until they end, or `connect` to talk to one on its stdio."""

    def __init__(self) -> None:
        self._forkserver: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    async def run(
        self,
        launch: Launch,
        stop: asyncio.Future[Any],
        proxy: Proxy | None = None,
        on_start: Callable[[], object] = lambda: None,
        stdio: socket.socket | None = None,
    ) -> Outcome:
        """The program ends early once `stop` is done. Raises OSError if it cannot be run."""
        if sys.platform == "win32":
            on_start()
            return await in_thread(partial(keep, launch, lambda: not stop.done()))
        loop = asyncio.get_running_loop()
        ours, theirs = socket.socketpair()

        def hang_up(_: object) -> None:
            with suppress(OSError):
                ours.shutdown(socket.SHUT_WR)

        with ours:
            async with proxy.serving() if proxy and launch.proxied else nullcontext() as channel:
                with theirs, stdio or nullcontext():
                    sockets = [each.fileno() for each in (theirs, channel, stdio) if each]
                    socket.send_fds(self._socket(), [b"."], sockets)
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

    @asynccontextmanager
    async def connect(
        self, launch: Launch, proxy: Proxy | None = None, line_bytes: int = 2**18
    ) -> AsyncIterator[Connection]:
        """Start a program, which is killed when the block ends. Not on Windows."""
        ours, theirs = socket.socketpair()
        with theirs:
            stdout, stdin = await asyncio.open_connection(sock=ours, limit=line_bytes)
            stop: asyncio.Future[None] = asyncio.Future()
            ended = asyncio.create_task(self.run(launch, stop, proxy, stdio=theirs))
            try:
                yield Connection(stdin, stdout, ended)
            finally:
                stdin.transport.abort()
                stop.set_result(None)
                await asyncio.gather(ended, return_exceptions=True)

    def close(self) -> None:
        if self._forkserver:
            process, channel = self._forkserver
            self._forkserver = None
            channel.close()
            process.wait()

    def _socket(self) -> socket.socket:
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
