"""How much an owner may store, and the room on the disk that is kept for the database."""

import os
import shutil
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from toolcrib.core.errors import ToolError
from toolcrib.core.home import Home
from toolcrib.features.workspace.cost_cache import CostCache
from toolcrib.features.workspace.workspace import MB, BashSettings, Workspace

USER_MB = 10 * 1024
RESERVE_BYTES = 200 * MB
BALLAST_BYTES = 16 * MB
_SMALLEST_FILE = 4096


class Storage:
    def __init__(self, home: Home) -> None:
        self._ballast = home.data / ".ballast"

    def room(self, workspace: Workspace, settings: BashSettings, wanted: int = 0) -> int:
        """The bytes left under the owner's limit and on the disk. Negative when past either.

        Below `wanted`, it measures again, since the owner may just have removed files.
        """
        room = _spare(workspace.root)
        if limit := _limit(workspace, settings):
            if (left := limit - self.used(workspace)) < wanted:
                left = limit - self.used(workspace, now=True)
            room = min(room, left)
        return room

    def used(self, workspace: Workspace, *, now: bool = False) -> int:
        """The bytes in the root, HOME and TMPDIR. For a large tree, as last measured."""
        return _usage(workspace.root, workspace.home, workspace.tmp).get(now=now)

    def require_room(self, workspace: Workspace, settings: BashSettings, size: int) -> None:
        if size > self.room(workspace, settings, wanted=size):
            raise ToolError("TOO_LARGE", self.why_full(workspace, settings))

    def claim(self, workspace: Workspace, settings: BashSettings, size: int) -> None:
        """Count `size` bytes that are about to be written, or raise ToolError."""
        self.require_room(workspace, settings, size)
        if _limit(workspace, settings):
            _usage(workspace.root, workspace.home, workspace.tmp).value += size

    def watch(
        self, workspace: Workspace, settings: BashSettings, room: int
    ) -> Callable[[], str | None]:
        """For a command that started with this room: a check that says why it must stop.

        That is when its owner's files grow while past the limit or on a disk that is nearly full.
        On a full disk none can grow, so every command that could write must stop.
        """
        limit = _limit(workspace, settings)
        ceiling = self.used(workspace) + MB if limit else None

        def check() -> str | None:
            nonlocal ceiling
            if room > 0 and self.is_disk_full():
                return "The disk is full."
            is_low = _spare(workspace.root) < 0
            if not (is_low or limit):
                ceiling = None
                return None
            used = self.used(workspace)
            if ceiling is None or not (is_low or used > limit > 0):
                ceiling = used + MB
            return self.why_full(workspace, settings) if used > ceiling else None

        return check

    def why_full(self, workspace: Workspace, settings: BashSettings) -> str:
        fix = "Remove files from your workspace, ~ or $TMPDIR"
        limit = _limit(workspace, settings)
        if limit and limit - self.used(workspace) <= _spare(workspace.root):
            return f"You may store {limit // MB:,} MB (tool_config.bash.max_stored_mb). {fix}."
        return f"The disk is nearly full. {fix}."

    def is_disk_full(self) -> bool:
        """Whether the disk that holds the database is full."""
        with suppress(OSError):
            return shutil.disk_usage(self._ballast.parent).free < MB
        return False

    def hold_ballast(self) -> None:
        """Allocate a file to delete when the disk is full.

        A call is recorded before it runs, so without that room not even `rm` could.
        """
        with suppress(OSError):
            disk = shutil.disk_usage(self._ballast.parent)
            size = min(BALLAST_BYTES, disk.total // 16)
            if disk.free > 3 * size and sys.platform == "linux" and not self._ballast.exists():
                with self._ballast.open("xb") as file:
                    os.posix_fallocate(file.fileno(), 0, size)

    def drop_ballast(self) -> None:
        self._ballast.unlink(missing_ok=True)


def _limit(workspace: Workspace, settings: BashSettings) -> int:
    """0 for none."""
    return (settings.max_stored_mb or (0 if workspace.user is None else USER_MB)) * MB


def _spare(folder: str) -> int:
    try:
        disk = shutil.disk_usage(folder)
    except OSError:  # It was erased meanwhile.
        return 0
    return disk.free - min(RESERVE_BYTES, disk.total // 10)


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
