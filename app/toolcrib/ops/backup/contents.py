"""Which of a home's files a backup holds."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from toolcrib.core.home import Home
from toolcrib.core.profiles import Profiles
from toolcrib.db.engines import sqlite_file
from toolcrib.ops.backup.archive import is_backup

FOLDERS = ("profiles", "directives", "skills", "tools", "config", "data")
REPLACED = "data/replaced"
_SKILL_FILE = "[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]"
_REBUILDABLE = {"__pycache__", ".git", ".venv", "node_modules"}
_LEFT_OUT = (REPLACED, "data/toolcrib.db*", "data/.*", "data/*.lock*", "config/*.lock")


def is_backed_up(name: str) -> bool:
    """Whether a backup may hold a file at this path. None that may can lie outside the home."""
    parts = re.split(r"[/\\]", name)
    if parts[0] not in FOLDERS or len(parts) < 2 or "\0" in name:
        return False
    if {"", ".", "..", *_REBUILDABLE}.intersection(parts):
        return False
    is_left_out = any(fnmatchcase(f"{name}/", f"{pattern}/*") for pattern in _LEFT_OUT)
    return not is_left_out or parts[:2] == ["data", ".user-roots"]


class Contents(NamedTuple):
    files: list[str]
    links: dict[str, str]


def database_files(home: Home) -> list[Path]:
    """SQLite's file, and those that it keeps beside it."""
    if (path := sqlite_file(home.database_url)) is None:
        return []
    return [path.with_name(path.name + end) for end in ("", "-wal", "-shm", "-journal")]


def home_files(home: Home) -> Contents:
    """The files and links to back up.

    Links are followed, as their targets may be gone by the time of a restore. But a link that
    leads out of a skill stays a link: every agent can read a skill, and so could read the copy.
    """
    found, skills = Contents([], {}), home.skills.resolve()
    apart = {*database_files(home), home.workspaces.resolve()}

    def walk(folder: Path, above: set[Path], skill: Path | None) -> None:
        in_skills = folder.is_relative_to(home.skills)
        if in_skills and skill is None and folder != home.skills and any(folder.glob(_SKILL_FILE)):
            skill = folder.resolve()
        for path in sorted(folder.iterdir()):
            name = path.relative_to(home.root).as_posix()
            if (
                not (is_backed_up(name) and path.exists())
                or (real := path.resolve()) in above | apart
            ):
                continue
            is_inside = real.is_relative_to(skills) or real.is_relative_to(skill or skills)
            if in_skills and not is_inside and (skill or not _holds_skills(real)):
                if path.is_symlink():
                    found.links[name] = str(path.readlink())
            elif path.is_dir():
                walk(path, above | {real}, skill)
            # Else each backup that is kept in data/ would hold all those before it.
            elif path.is_file() and not is_backup(path):
                found.files.append(name)

    for name in FOLDERS:
        if (folder := home.root / name).is_dir():
            walk(folder, {home.root, folder.resolve()}, None)
    return found


def _holds_skills(folder: Path) -> bool:
    return any(any(folder.glob("*/" * depth + _SKILL_FILE)) for depth in range(4))


def left_out(home: Home) -> list[Path]:
    """The folders that agents use, and that no backup holds."""
    named = [str(home.workspaces)]
    for entry in Profiles(home.profiles).entries().values():
        if profile := entry.profile:
            named += [*profile.memory.folders.values(), *profile.workspace.write]
            named += filter(None, [profile.workspace.root])
    found = {(home.root / Path(name).expanduser()).resolve() for name in named}
    saved = {(home.root / name).resolve() for name in FOLDERS}
    outermost = (path for path in found - saved if (found | saved).isdisjoint(path.parents))
    return sorted(path for path in outermost if path.exists())


def old_copies(home: Home) -> list[Path]:
    """What the home keeps of earlier data: after a restore, a move or an import, and backups."""
    found = [*home.root.glob(f"{REPLACED}/*"), *home.data.glob("rejects/*")]
    found += [*home.data.glob("memory/*.jsonl"), *home.data.glob("shared/*.jsonl")]
    found += filter(is_backup, [*home.root.glob("*.zip"), *home.data.glob("*.zip")])
    if home.database.exists() and home.database.resolve() not in database_files(home):
        found.append(home.database)
    return sorted(found)
