"""The one reader of pages, documents and images, for every feature.

It works in other processes: a thread could not be stopped, capped, or kept off the GIL.
"""

import asyncio
import json
import os
import pickle
import subprocess
import sys
import time
from base64 import b64decode
from collections.abc import Hashable
from contextlib import suppress
from io import BytesIO
from pathlib import PurePath
from typing import Any, BinaryIO
from urllib.parse import quote

import anyio
from cachetools import TTLCache

from toolcrib.core.errors import ToolError
from toolcrib.core.limiter import Limiter
from toolcrib.documents.content import MAX_CHARS, WHOLE, Content, Selection
from toolcrib.toolkit.result import File

MAX_PROCESSES = 8
# One owner's slow files and downloads must leave processes for the other owners.
PROCESSES_PER_OWNER = 2
DOWNLOADS_PER_OWNER = 4
IDLE_SECONDS = 120
MAX_FILE_BYTES = 100 * 1024 * 1024
FILE_SECONDS = 30
KEPT_SECONDS = 600

Arguments = tuple[str, str, Selection]
"""The URL, the content type, and what to read."""

_CHUNK_BYTES = 256 * 1024
_START = """
import sys
sys.path[:] = sys.argv[1:]
from toolcrib.documents.worker import serve
serve()
"""
_PYTHON_NEEDS = ("LD_LIBRARY_PATH", "PYTHONHOME")


class Reader:
    """Processes start at need, serve one document after another, and end when idle.

    Every failure is a ToolError. Cancelling a read kills its process.
    """

    def __init__(self) -> None:
        self._idle: dict[_Process, asyncio.TimerHandle] = {}
        self._slots = anyio.Semaphore(MAX_PROCESSES)
        self._threads = anyio.CapacityLimiter(MAX_PROCESSES)
        self._shares = Limiter()
        self.recent: TTLCache[Hashable, Content] = TTLCache(
            MAX_CHARS, KEPT_SECONDS, getsizeof=_size
        )
        """What was read lately, so that reading on does not convert a long document again."""

    async def read(
        self, url: str, content_type: str, body: bytes, *, owner: Hashable = None, page: int = 0
    ) -> Content:
        """Read a download. The caller sets the deadline."""
        async with self._shares.slot(("downloads", owner), DOWNLOADS_PER_OWNER):
            return await self._convert((url, content_type, Selection(page)), BytesIO(body))

    async def read_file(
        self, file: BinaryIO, name: str, *, owner: Hashable = None, selection: Selection = WHOLE
    ) -> Content:
        """Read an open file, which goes to the process in chunks and is never held here."""
        found = os.fstat(file.fileno())
        if found.st_size > MAX_FILE_BYTES:
            sizes = f"{found.st_size >> 20:,} MB, and the limit is {MAX_FILE_BYTES >> 20} MB"
            raise ToolError("TOO_LARGE", f"This file is too large to read: it has {sizes}.")
        url = quote(os.fsencode(f"/{PurePath(name).name}"))
        changed = max(found.st_ctime_ns, found.st_mtime_ns)
        key = url, selection, found.st_dev, found.st_ino, found.st_size, found.st_ctime_ns, changed
        if document := self.recent.get(key):
            return document
        # A file's clock is coarse: one that has only just changed may change again unseen.
        is_settled = time.time() - changed / 1e9 > 2
        content_type = "text/html" if name.lower().endswith((".html", ".htm")) else "text/plain"
        file.seek(0)
        try:
            async with self._shares.slot(owner, PROCESSES_PER_OWNER), asyncio.timeout(FILE_SECONDS):
                document = await self._convert((url, content_type, selection), file)
        except TimeoutError:
            message = f"This file is too complex to read within {FILE_SECONDS} s."
            raise ToolError("TIMEOUT", message) from None
        if is_settled:
            self.keep(key, document)
        return document

    def keep(self, key: Hashable, content: Content) -> None:
        if not content.image:
            self.recent[key] = content

    def close(self) -> None:
        for process in list(self._idle):
            self._retire(process)

    async def _convert(self, arguments: Arguments, body: BinaryIO) -> Content:
        async with self._slots:
            process = self._acquire()
            try:
                reply = await anyio.to_thread.run_sync(
                    process.ask, arguments, body, abandon_on_cancel=True, limiter=self._threads
                )
            except BaseException:
                process.kill()
                raise
            loop = asyncio.get_running_loop()
            self._idle[process] = loop.call_later(IDLE_SECONDS, self._retire, process)
        if "error" in reply:
            raise ToolError(reply["error"], reply["message"])
        if image := reply["image"]:
            reply["image"] = File(b64decode(image["data"]), image["media_type"], image["name"])
        return Content(**reply)

    def _acquire(self) -> "_Process":
        while self._idle:
            process, timer = self._idle.popitem()  # The newest, so that spare ones time out.
            timer.cancel()
            if process.is_alive():
                return process
            process.end()
        return _Process()

    def _retire(self, process: "_Process") -> None:
        self._idle.pop(process).cancel()
        process.end()


def _size(content: Content) -> int:
    """A short text counts for more, so that only so many are kept."""
    return max(len(content.text), 30_000)


class _Process:
    def __init__(self) -> None:
        # It parses untrusted input, so it gets none of the service's secrets.
        self._child = subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={name: os.environ[name] for name in _PYTHON_NEEDS if name in os.environ},
            start_new_session=True,
        )

    def ask(self, arguments: Arguments, body: BinaryIO) -> dict[str, Any]:
        assert self._child.stdin and self._child.stdout
        try:
            pickle.dump(arguments, self._child.stdin)
            for chunk in iter(lambda: body.read(_CHUNK_BYTES), b""):
                pickle.dump(chunk, self._child.stdin)
            pickle.dump(b"", self._child.stdin)
            self._child.stdin.flush()
            chunks = []
            while isinstance(reply := json.loads(self._child.stdout.readline()), str):
                chunks.append(reply)
        except (OSError, ValueError):
            self.end()
            message = "The reader gave up on this document: it is damaged, or too complex."
            raise ToolError("UNREADABLE", message) from None
        return {**reply, "text": "".join(chunks)}

    def is_alive(self) -> bool:
        return self._child.poll() is None

    def kill(self) -> None:
        """The thread that waits in `ask` wakes, and clears up."""
        self._child.kill()

    def end(self) -> None:
        with suppress(OSError), self._child:
            self._child.kill()
