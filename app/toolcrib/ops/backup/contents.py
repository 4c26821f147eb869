"""Which of a home's files a backup holds."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from toolcrib.core.home import Home
from toolcrib.db import Database
from toolcrib.ops.backup.archive import is_backup

FOLDERS = ("profiles", "directives", "skills", "tools", "config", "data")
REPLACED = "data/replaced"
_MADE_AGAIN = {"__pycache__", ".git", ".venv", "node_modules"}
_LEFT_OUT = (REPLACED, "data/toolcrib.db*", "data/.*", "data/*.lock*", "config/*.lock")


def belongs(name: str) -> bool:
    """Whether a backup may hold a file at this path. None that may can lie outside the home."""
    parts = re.split(r"[/\\]", name)
    if parts[0] not in FOLDERS or len(parts) < 2 or "\0" in name:
        return False
    if {"", ".", "..", *_MADE_AGAIN}.intersection(parts):
        return False
    return not any(fnmatchcase(f"{name}/", f"{pattern}/*") for pattern in _LEFT_OUT)


def database_files(database: Database) -> list[Path]:
    """SQLite's file, and those that it keeps beside it."""
    if database.kind != "sqlite":
        return []
    path = Path(str(database.engine.url.database)).resolve()
    return [path.with_name(path.name + end) for end in ("", "-wal", "-shm", "-journal")]


def home_files(home: Home, database: Database) -> Iterator[str]:
    """Links are followed: what they lead to may be gone by the time of a restore."""
    apart = {*database_files(database), home.workspaces.resolve()}

    def walk(folder: Path, above: set[Path]) -> Iterator[str]:
        for path in sorted(folder.iterdir()):
            name = path.relative_to(home.root).as_posix()
            if not (belongs(name) and path.exists()) or (real := path.resolve()) in above | apart:
                continue
            if path.is_dir():
                yield from walk(path, above | {real})
            # Else each backup that is kept in data/ would hold all those before it.
            elif path.is_file() and not is_backup(path):
                yield name

    for name in FOLDERS:
        if (folder := home.root / name).is_dir():
            yield from walk(folder, {home.root, folder.resolve()})
