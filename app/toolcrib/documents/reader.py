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
from itertools import chain
from pathlib import PurePath
from subprocess import PIPE
from typing import Any, BinaryIO
from urllib.parse import quote

from anyio.to_thread import run_sync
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

Process = subprocess.Popen[bytes]
Arguments = tuple[str, str, Selection]
"""The URL, the content type, and what to read."""

_CHUNK_BYTES = 256 * 1024
_START = "import sys; sys.path[:] = sys.argv[1:]; import toolcrib.documents.formats as f; f.serve()"
_PYTHON_NEEDS = ("LD_LIBRARY_PATH", "PYTHONHOME")


class Reader:
    """Processes start at need, serve one document after another, and end when idle.

    Every failure is a ToolError. Cancelling a read kills its process.
    """

    def __init__(self) -> None:
        self._idle: dict[Process, asyncio.TimerHandle] = {}
        self._shares = Limiter()
        self.recent = TTLCache[Hashable, Content](MAX_CHARS, KEPT_SECONDS, getsizeof=_size)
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
        async with self._shares.slot("all", MAX_PROCESSES):
            process = self._take_idle() or _start()
            try:
                reply = await run_sync(_ask, process, arguments, body, abandon_on_cancel=True)
            except BaseException:
                process.kill()  # The thread that waits for its reply wakes, and clears up.
                raise
            loop = asyncio.get_running_loop()
            self._idle[process] = loop.call_later(IDLE_SECONDS, self._retire, process)
        if "error" in reply:
            raise ToolError(reply["error"], reply["message"])
        if image := reply["image"]:
            reply["image"] = File(b64decode(image["data"]), image["media_type"], image["name"])
        return Content(**reply)

    def _take_idle(self) -> Process | None:
        for process in reversed(list(self._idle)):  # The newest, so that spare ones time out.
            if process.poll() is None:
                self._idle.pop(process).cancel()
                return process
        return None

    def _retire(self, process: Process) -> None:
        self._idle.pop(process).cancel()
        _end(process)


def _size(content: Content) -> int:
    """A short text counts for more, so that only so many are kept."""
    return max(len(content.text), 30_000)


def _start() -> Process:
    # It parses untrusted input, so it gets none of the service's secrets.
    env = {name: os.environ[name] for name in _PYTHON_NEEDS if name in os.environ}
    command = [sys.executable, "-c", _START, *sys.path]
    return subprocess.Popen(command, stdin=PIPE, stdout=PIPE, env=env, start_new_session=True)


def _ask(process: Process, arguments: Arguments, body: BinaryIO) -> dict[str, Any]:
    assert process.stdin and process.stdout
    try:
        for part in chain([arguments], iter(lambda: body.read(_CHUNK_BYTES), b""), [b""]):
            pickle.dump(part, process.stdin)
        process.stdin.flush()
        chunks = []
        while isinstance(reply := json.loads(process.stdout.readline()), str):
            chunks.append(reply)
    except (OSError, ValueError):
        _end(process)
        message = "The reader gave up on this document: it is damaged, or too complex."
        raise ToolError("UNREADABLE", message) from None
    return {**reply, "text": "".join(chunks)}


def _end(process: Process) -> None:
    with suppress(OSError), process:
        process.kill()
