"""What may be read and written where, and opening a path just as it was checked.

The file tools and both sandboxes obey the same rules. Paths are strings, not `Path`s: rules are
made afresh for every call, and this is its hot spot.
"""

import errno
import io
import os
import secrets
import shutil
import stat
import sys
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import BinaryIO


class Access(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


class Grants(dict[str, Access]):
    """Real paths, each with what holds for it and all beneath it. The deepest rule wins."""

    def at(self, path: str) -> Access:
        access = _deepest(self, path)
        if sys.platform == "linux":
            return access
        # Another spelling may be the same file, so it can restrict, though never grant.
        strictest_last = sorted(self, key=self.__getitem__, reverse=True)
        folded = {_folded(rule): self[rule] for rule in strictest_last}
        return min(access, _deepest(folded, _folded(path)))

    def exceptions(self, folder: str) -> list[str]:
        """The paths inside a granted folder that allow less than the folder does."""
        access = self[folder]
        return [path for path, each in self.items() if each < access and within(path, folder)]


def _deepest(rules: dict[str, Access], path: str) -> Access:
    return next((rules[each] for each in lineage(path) if each in rules), Access.NONE)


def lineage(path: str) -> Iterator[str]:
    """The path, then each folder above it."""
    yield path
    while path != (path := os.path.dirname(path)):
        yield path


def within(path: str, folder: str) -> bool:
    if sys.platform != "linux":
        path, folder = _folded(path), _folded(folder)
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


def read_link(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def trace(path: str, read: Callable[[str], str | None] = read_link) -> tuple[str, list[str]]:
    """Where an absolute path really leads, and the symlinks that it passes on the way."""
    if sys.platform == "win32":
        return os.path.realpath(path), []
    real, ahead = "/", path.split("/")[::-1]
    links: list[str] = []
    while ahead:
        step = os.path.normpath(os.path.join(real, ahead.pop()))
        if (target := read(step)) is None:
            real = step
            continue
        links.append(step)
        if len(links) > 40:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        ahead += target.split("/")[::-1]
        real = "/" if target.startswith("/") else real
    return real, links


def _folded(path: str) -> str:
    """On macOS and Windows, `DATA` is another name for `data`."""
    return unicodedata.normalize("NFC", path).casefold()


if sys.platform == "win32":
    _ALWAYS = _FOLDER = _PASS = 0
else:
    # Without O_NONBLOCK, opening a named pipe would wait for its other end.
    _ALWAYS = os.O_NOFOLLOW | os.O_NONBLOCK
    _FOLDER = os.O_NOFOLLOW | os.O_DIRECTORY
    _PASS = _FOLDER | getattr(os, "O_PATH", 0)


@dataclass(frozen=True)
class PinnedPath:
    """A name in a folder that is held open. Windows cannot hold one: there it is a whole path."""

    folder: int | None
    name: str

    def open(self, mode: str = "rb") -> BinaryIO:
        def opener(name: str, flags: int) -> int:
            return os.open(name, flags | _ALWAYS, 0o666, dir_fd=self.folder)

        file: BinaryIO = open(self.name, mode, opener=opener)  # type: ignore[assignment]  # noqa: SIM115
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            file.close()
            raise OSError(errno.ENXIO, "Not a regular file")
        return file

    def children(self) -> list[tuple[str, bool, bool]]:
        """The folder's names in order.

        Each has whether it is a folder or a link to one, and whether it is a regular file.
        """
        with ExitStack() as stack:
            target: int | str = self.name
            if self.folder is not None:
                target = os.open(self.name, _FOLDER, dir_fd=self.folder)
                stack.callback(os.close, target)
            found = stack.enter_context(os.scandir(target))
            listed = (
                (child.name, _is_folder(child), child.is_file(follow_symlinks=False))
                for child in found
            )
            return sorted(listed, key=lambda child: child[0])

    def write(self, content: bytes | BinaryIO) -> None:
        """Replace the content atomically. Mode, owner, attributes and hard links stay."""
        data = io.BytesIO(content) if isinstance(content, bytes) else content
        try:
            # A rename asks only the folder's permission, so ask the file's here.
            old = self.open("r+b")
        except FileNotFoundError:
            self._swap_in(data, None)
            return
        with old:
            if self.folder is None:
                old.close()  # Windows replaces no open file.
                self._swap_in(data, None)
                return
            if os.fstat(old.fileno()).st_nlink <= 1:
                with suppress(PermissionError):
                    self._swap_in(data, old.fileno())
                    return
            # A new file could not stand for this one.
            _copy(data, old)
            old.truncate()

    def _swap_in(self, data: BinaryIO, like: int | None) -> None:
        name = os.path.join(os.path.dirname(self.name), f".toolcrib-{secrets.token_hex(6)}")
        draft = PinnedPath(self.folder, name).open("xb")
        try:
            with draft:
                if like is not None:
                    _copy_metadata(like, draft.fileno())
                _copy(data, draft)
                draft.flush()
                os.fsync(draft.fileno())
            os.replace(name, self.name, src_dir_fd=self.folder, dst_dir_fd=self.folder)
        except BaseException:
            with suppress(OSError):
                os.unlink(name, dir_fd=self.folder)
            raise


@contextmanager
def pinned(real: str, *, create: bool = False) -> Iterator[PinnedPath]:
    """Walk down to a real path, following no symlink. `create` makes the folders on the way."""
    if sys.platform == "win32":
        if create:
            os.makedirs(os.path.dirname(real), exist_ok=True)
        yield PinnedPath(None, real)
        return
    *folders, name = [step for step in real.split("/") if step] or ["."]
    held = os.open("/", _PASS)
    try:
        for step in folders:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(step, dir_fd=held)
            above, held = held, os.open(step, _PASS, dir_fd=held)
            os.close(above)
        yield PinnedPath(held, name)
    finally:
        os.close(held)


def open_pinned(real: str) -> BinaryIO:
    """Open a regular file for reading, following no symlink."""
    with pinned(real) as entry:
        return entry.open()


def _copy(source: BinaryIO, target: BinaryIO) -> None:
    source.seek(0)
    shutil.copyfileobj(source, target)


def _is_folder(child: os.DirEntry[str]) -> bool:
    try:
        return child.is_dir()
    except OSError:
        return False


def _copy_metadata(source: int, target: int) -> None:
    found = os.fstat(source)
    os.fchown(target, found.st_uid, found.st_gid)
    os.fchmod(target, stat.S_IMODE(found.st_mode))
    if sys.platform == "linux":
        with suppress(OSError):
            for name in os.listxattr(source):
                os.setxattr(target, name, os.getxattr(source, name))
