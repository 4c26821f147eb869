"""What may be read and written where. The file tools and both sandboxes obey the same rules.

Paths are strings, not `Path`s: rules are made afresh for every call, and this is its hot spot.
"""

import errno
import os
import sys
import unicodedata
from collections.abc import Callable, Iterator
from enum import IntEnum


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
