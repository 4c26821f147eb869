"""Files that people edit while the service runs."""

import errno
import json
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

from toolcrib.core.errors import ConfigError

T = TypeVar("T")

RECHECK_SECONDS = 0.5
NOT_UTF8 = "This file is in another encoding: save it as UTF-8"


def decode(data: bytes, errors: str = "strict") -> str:
    """UTF-8, or what a byte order mark says. Line ends are left as they are."""
    return data.decode(json.detect_encoding(data), errors)


def read_text(path: Path) -> str:
    """Raises OSError, or ConfigError with the line that is in another encoding."""
    try:
        return decode(path.read_bytes())
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path.parent.name}/{path.name}", line, f"{NOT_UTF8}.") from None


def is_shortage(error: BaseException) -> bool:
    """Whether the process ran out of descriptors or memory, which passes by itself."""
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A reader, or a crash, finds the old content or the new. `mode` is for a new file."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes, mode: int = 0o666) -> None:
    with replacing(path, mode) as file:
        file.write(data)


class Watched(Generic[T]):
    """A value made from files, and made again soon after one changes, appears or goes.

    If `load` raises, the next `get` tries again: the cause may pass with the files unchanged.
    """

    def __init__(self, find: Callable[[], Iterable[Path]], load: Callable[[list[Path]], T]) -> None:
        self._find = find
        self._load = load
        self._stamps: dict[Path, tuple[int, ...]] | None = None
        self._fresh_until = 0.0

    def get(self, *, now: bool = False) -> T:
        if now or time.monotonic() > self._fresh_until:
            stamps = {path: stamp for path in self._paths() if (stamp := _stamp(path))}
            if stamps != self._stamps:
                self._value = self._load(list(stamps))
                self._stamps = stamps
            self._fresh_until = time.monotonic() + RECHECK_SECONDS
        return self._value

    def _paths(self) -> list[Path]:
        try:
            return sorted(self._find())
        except OSError as error:
            if self._stamps is None or not is_shortage(error):
                raise
            return list(self._stamps)  # listing a folder takes a descriptor, and stat does not


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino
