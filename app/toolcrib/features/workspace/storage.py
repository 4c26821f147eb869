"""How much an owner may store, and the room on the disk that is kept for the database."""

import asyncio
import os
import shutil
import stat
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from toolcrib.core.errors import ToolError
from toolcrib.core.home import Home
from toolcrib.features.workspace.cost_cache import CostCache
from toolcrib.sandbox.base import MB

USER_MB = 10 * 1024
RESERVE_BYTES = 200 * MB
BALLAST_BYTES = 16 * MB
WATCH_SECONDS = 1
"""How often a running command's use of the disk is checked."""
_SMALLEST_FILE = 4096


class Quota:
    """One owner's room. `folders` are its root, HOME and TMPDIR."""

    def __init__(self, folders: tuple[str, ...], limit_mb: int | None) -> None:
        self._root = folders[0]
        self._used = _usage(*folders)
        self._limit = (limit_mb or 0) * MB
        self._ceiling: int | None = None

    def room(self, wanted: int = 0) -> int:
        """The bytes left under the owner's limit and on the disk. Negative when past either.

        Below `wanted`, it measures again, since the owner may just have removed files.
        """
        if not self._limit:
            return self._spare()
        is_tight = self._limit - self._used.get() < wanted
        return min(self._spare(), self._limit - self._used.get(now=is_tight))

    def require(self, size: int) -> None:
        if size > 0 and size > self.room(wanted=size):
            raise ToolError("TOO_LARGE", self.why_full())

    def claim(self, size: int) -> None:
        """Count `size` bytes that are about to be written, or raise ToolError."""
        self.require(size)
        if self._limit and size > 0:
            self._used.value += size

    def grows_past_limit(self) -> bool:
        """Whether the files have grown since an earlier call, though there is no room for it."""
        is_low = self._spare() < 0
        if not (is_low or self._limit):
            self._ceiling = None
            return False
        used = self._used.get()
        if self._ceiling is None or not (is_low or used > self._limit):
            self._ceiling = used + MB
        return used > self._ceiling

    def why_full(self) -> str:
        fix = "Remove files from your workspace, ~ or $TMPDIR"
        if self._limit and self._limit - self._used.get() <= self._spare():
            return (
                f"You may store {self._limit // MB:,} MB (tool_config.bash.max_stored_mb). {fix}."
            )
        return f"The disk is nearly full. {fix}."

    def _spare(self) -> int:
        try:
            disk = shutil.disk_usage(self._root)
        except OSError:  # It was erased meanwhile.
            return 0
        return disk.free - min(RESERVE_BYTES, disk.total // 10)


def is_disk_full(home: Home) -> bool:
    """Whether the disk that holds the database is full."""
    with suppress(OSError):
        return shutil.disk_usage(home.data).free < MB
    return False


async def tend_ballast(home: Home) -> None:
    """Hold a file while the disk has room, and delete it once the disk is full.

    A call is recorded before it runs, so without that room not even `rm` could.
    """
    ballast = home.data / ".ballast"
    if is_disk_full(home):
        # By then every worker has stopped its commands, which would take this room too.
        await asyncio.sleep(1.5 * WATCH_SECONDS)
        ballast.unlink(missing_ok=True)
    elif not ballast.exists():
        await asyncio.to_thread(_allocate, ballast)


def _allocate(ballast: Path) -> None:
    with suppress(OSError):
        disk = shutil.disk_usage(ballast.parent)
        size = min(BALLAST_BYTES, disk.total // 16)
        if sys.platform == "linux" and disk.free > 3 * size:
            with ballast.open("xb") as file:
                os.posix_fallocate(file.fileno(), 0, size)


@lru_cache(maxsize=1024)
def _usage(*folders: str) -> CostCache[int]:
    return CostCache(lambda: _bytes_in(list(folders)))


def _bytes_in(ahead: list[str]) -> int:
    """As `du` counts: no symlink is followed, and a file with hard links counts once."""
    total, linked = 0, set()
    while ahead:
        with suppress(OSError), os.scandir(ahead.pop()) as children:
            for child in children:
                with suppress(OSError):
                    found = child.stat(follow_symlinks=False)
                    if stat.S_ISDIR(found.st_mode):
                        ahead.append(child.path)
                    elif found.st_nlink > 1:
                        if found.st_ino in linked:
                            continue
                        linked.add(found.st_ino)
                    size = found.st_size if sys.platform == "win32" else found.st_blocks * 512
                    total += max(size, _SMALLEST_FILE)
    return total
