"""Read pages in other processes: a thread could neither be stopped nor kept off the GIL."""

import asyncio
import json
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass

import anyio

from toolcrib.core.errors import ToolError

MAX_PROCESSES = 8
IDLE_SECONDS = 120

_START = """
import sys
sys.path[:] = sys.argv[1:]
from toolcrib.documents.worker import serve
serve()
"""
_PYTHON_NEEDS = ("LD_LIBRARY_PATH", "PYTHONHOME")


@dataclass(frozen=True)
class Page:
    url: str
    title: str
    text: str


class Reader:
    """Processes start at need, serve one page after another, and end when idle."""

    def __init__(self) -> None:
        self._idle: dict[_Process, asyncio.TimerHandle] = {}
        self._places = anyio.Semaphore(MAX_PROCESSES)
        self._threads = anyio.CapacityLimiter(MAX_PROCESSES)

    async def read(self, url: str, content_type: str, body: bytes) -> Page:
        """Cancelling this kills the process."""
        async with self._places:
            process = self._take()
            try:
                reply = await anyio.to_thread.run_sync(
                    process.ask,
                    (url, content_type, body),
                    abandon_on_cancel=True,
                    limiter=self._threads,
                )
            except BaseException:
                process.kill()
                raise
            timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._retire, process)
            self._idle[process] = timer
        if "error" in reply:
            raise ToolError(reply["error"], reply["message"])
        return Page(url, reply["title"], reply["text"])

    def close(self) -> None:
        for process in list(self._idle):
            self._retire(process)

    def _take(self) -> "_Process":
        while self._idle:
            process, timer = self._idle.popitem()  # The newest, so that spare ones grow old.
            timer.cancel()
            if process.is_alive():
                return process
            process.end()
        return _Process()

    def _retire(self, process: "_Process") -> None:
        self._idle.pop(process).cancel()
        process.end()


class _Process:
    def __init__(self) -> None:
        # It parses what strangers wrote, so it gets none of the service's secrets.
        self._child = subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={name: os.environ[name] for name in _PYTHON_NEEDS if name in os.environ},
            start_new_session=True,
        )

    def ask(self, arguments: tuple[str, str, bytes]) -> dict[str, str]:
        assert self._child.stdin and self._child.stdout
        try:
            pickle.dump(arguments, self._child.stdin)
            self._child.stdin.flush()
            reply: dict[str, str] = json.loads(self._child.stdout.readline())
        except (OSError, ValueError):
            self.end()
            message = "The reader gave up on this document: it is damaged, or too complex."
            raise ToolError("UNREADABLE", message) from None
        return reply

    def is_alive(self) -> bool:
        return self._child.poll() is None

    def kill(self) -> None:
        """The thread that waits in `ask` wakes, and clears up."""
        self._child.kill()

    def end(self) -> None:
        with suppress(OSError), self._child:
            self._child.kill()
