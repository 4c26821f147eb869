"""The documents in a folder of `memory.folders`, and their passages."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from toolcrib.core.errors import ToolError
from toolcrib.core.home import Home
from toolcrib.core.secrets import redact
from toolcrib.documents.kinds import media_type_of
from toolcrib.search.passages import split

PASSAGE_BYTES = 700
_TITLE_CHARS = 90
# Hidden files, editors' copies and locks, and the folders of a per_user profile's users.
_SKIPPED = re.compile(r"\..*|~\$.*|.*~|u-[0-9a-f]{32}|node_modules|__pycache__", re.S)
_HEADING = re.compile(r"^#{1,6} +(\S.*)\n", re.M)


class File(NamedTuple):
    size: int
    modified_ns: int
    changed_ns: int
    """Unlike the time of modification, this is also set when a file is copied or moved in."""

    @property
    def stamp(self) -> str:
        return "-".join(map(str, self))


def root_of(home: Home, folder: str) -> Path:
    """The folder's real path. Raises ToolError if it cannot, or must not, be indexed."""
    try:
        named = Path(os.path.normpath(home.root / Path(folder).expanduser()))
        root = named.resolve(strict=True)
        os.scandir(root).close()
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ToolError("NOT_FOUND", f"Cannot read {folder}: {cause}. Correct the path.") from None
    private = [each.resolve() for each in (home.config, home.profiles, home.data)]
    if any(each.is_relative_to(root) for each in private) or root.is_relative_to(private[0]):
        problem = f"{folder} holds the service's own files. Name a folder of documents."
        raise ToolError("PERMISSION_DENIED", problem)
    steps = (named, *named.parents)
    if any(step.parent.is_relative_to(home.workspaces) and step.is_symlink() for step in steps):
        problem = f"{folder} goes through a link that an agent can change. Name the real folder."
        raise ToolError("PERMISSION_DENIED", problem)
    return root


def scan(root: Path) -> dict[str, File]:
    """The files that may be documents, by their paths from the root. No link leads out of it."""
    found = {}
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not _SKIPPED.fullmatch(name)]
        start = Path(folder).relative_to(root).as_posix() + "/"
        for name in names:
            if _SKIPPED.fullmatch(name) or media_type_of(name).startswith(
                ("image/", "audio/", "video/")
            ):
                continue
            with suppress(OSError):
                status = os.lstat(path := f"{folder}/{name}")
                if stat.S_ISLNK(status.st_mode):
                    status = _inside(root, Path(path)).stat()
                if stat.S_ISREG(status.st_mode):
                    file = File(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
                    found[start.removeprefix("./") + name] = file
    return found


def open_file(root: Path, path: str) -> BinaryIO:
    """Raises OSError, also for a file that has become a pipe or a link out since the scan."""
    flags = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    real = _inside(root, root / path)
    file = open(real, "rb", opener=lambda name, mode: os.open(name, mode | flags))  # noqa: SIM115
    opened = os.fstat(file.fileno())
    if not (stat.S_ISREG(opened.st_mode) and os.path.samestat(opened, _inside(root, real).stat())):
        file.close()
        raise OSError("It is not a plain file")
    return file


def passages(markdown: str) -> list[str]:
    """Each starts with its section's heading, which often names what it is about."""
    return list(_passages(redact(re.sub("\r\n?", "\n", markdown))))


def _passages(markdown: str) -> Iterator[str]:
    first, *sections = _HEADING.split(markdown)
    yield from split(first, PASSAGE_BYTES)
    titles: list[str] = []
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        titles.append(title.strip())
        if body.strip():
            start, titles = ": ".join(titles) + "\n", []
            if len(start) > _TITLE_CHARS:  # too long to repeat
                start, body = "", start + body
            yield from (start + part for part in split(body, PASSAGE_BYTES))
    yield from split(": ".join(titles), PASSAGE_BYTES)


def _inside(root: Path, path: Path) -> Path:
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(root) or any(
        _SKIPPED.fullmatch(part) and not part.startswith("..")  # Kubernetes mounts files by ..data
        for part in real.relative_to(root).parts
    ):
        raise OSError("It is a link to a file that is not indexed")
    return real
