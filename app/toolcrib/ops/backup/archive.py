"""A backup's file: its format, which of a home's files it holds, and writing it.

It is a ZIP of `tables/<name>.jsonl`, `home/<path>` and a manifest with their checksums.
"""

import hashlib
import lzma
import os
import re
import time
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from importlib.metadata import version
from pathlib import Path
from typing import IO, Annotated, Any

from pydantic import BaseModel, Field

from toolcrib.core import times
from toolcrib.core.errors import ToolcribError
from toolcrib.core.home import PROFILES_DOCUMENTS, Home
from toolcrib.core.profiles import Profiles
from toolcrib.db import dump
from toolcrib.db.engines import sqlite_file
from toolcrib.db.migrate import revision, revisions

MANIFEST = "toolcrib-backup.json"
LAYOUT = 1
_MANIFEST_BYTES = 1 << 26
# What zipfile, its decompressors and the manifest's model raise for a corrupt file.
_CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(EOFError, KeyError, OSError, RuntimeError, ValueError),
)

FOLDERS = ("profiles", "directives", "skills", "tools", "config", "data")
REPLACED = "data/replaced"
DRAFT = ".restoring"
"""The folder, beside SQLite's file, in which a restore builds the new one."""
_SKILL_FILE = "[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]"
_REBUILDABLE = {"__pycache__", ".git", ".venv", "node_modules", DRAFT}
_LEFT_OUT = (REPLACED, "data/toolcrib.db*", "data/.*", "data/*.lock*", "config/*.lock")
_CHUNK = 1 << 20
_NO_DATABASE = "No database was found. Set TOOLCRIB_DATABASE_URL and --home as the server has them."
_REDACTED = {"calls": ("arguments", "result", "structured", "approval", "original")}
"""A call that is held, or may be repeated, is stored whole. A backup blanks its secrets too."""


class Header(BaseModel):
    """What every release, past or future, can read of a manifest."""

    layout: int = LAYOUT
    release: str = Field(default_factory=lambda: version("toolcrib"))
    revision: str | None
    """The database's format. None in an older backup, of a home that had no database yet."""


class TableEntry(BaseModel):
    sha256: str
    columns: list[str]
    rows: int


class FileEntry(BaseModel):
    sha256: str
    mode: Annotated[int, Field(ge=0, le=0o777)]


class Manifest(Header):
    created_at: str = Field(default_factory=lambda: str(times.iso(times.now())))
    has_profiles: bool = False
    """Even if empty: a home without that folder would get the starter agents."""
    tables: dict[str, TableEntry] = {}
    files: dict[str, FileEntry] = {}
    links: dict[str, str] = {}
    """The links that lead out of a skill, with their targets as they were written."""

    def summary(self) -> str:
        rows = sum(table.rows for table in self.tables.values())
        return f"{rows:,} rows and {len(self.files):,} files"


def refusal(problem: str) -> ToolcribError:
    return ToolcribError(f"{problem} Nothing was changed.")


def damaged(cause: object) -> ToolcribError:
    why = str(cause).partition("\n")[0][:200]
    return refusal(f"This file is damaged, or is no Toolcrib backup ({why}). Use another copy.")


def is_backup(path: Path) -> bool:
    with suppress(*_CORRUPTION_ERRORS), zipfile.ZipFile(path) as archive:
        return MANIFEST in archive.namelist()
    return False


def sha256(file: Any) -> str:
    with file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def open_verified(file: IO[bytes]) -> tuple[zipfile.ZipFile, Manifest]:
    """Open a backup, after verifying its format, its paths and every checksum."""
    try:
        archive = zipfile.ZipFile(file)
        with archive.open(MANIFEST) as member:
            text = member.read(_MANIFEST_BYTES)
        header = Header.model_validate_json(text)
        if header.layout != LAYOUT or header.revision not in (None, *revisions()):
            problem = f"This backup is from a newer release of Toolcrib ({header.release[:40]})."
            raise refusal(f"{problem} Upgrade, then restore it.")
        manifest = Manifest.model_validate_json(text)
        sums = {f"tables/{name}.jsonl": table.sha256 for name, table in manifest.tables.items()}
        sums |= {f"home/{name}": entry.sha256 for name, entry in manifest.files.items()}
        if odd := set(archive.namelist()) ^ {MANIFEST, *sums}:
            raise damaged(f"it and its manifest differ on {min(odd)!r}")
        for name, expected in sums.items():
            if sha256(archive.open(name)) != expected:
                raise damaged(f"{name!r} fails its checksum")
    except _CORRUPTION_ERRORS as error:
        raise damaged(error) from None
    for name in (*manifest.files, *manifest.links):
        is_stray_link = name in manifest.links and not name.startswith("skills/")
        is_behind_link = any(folder.as_posix() in manifest.links for folder in Path(name).parents)
        if not is_backed_up(name) or is_stray_link or is_behind_link:
            raise refusal(f"This backup holds the unsafe path {name[:200]!r}. Use another copy.")
    return archive, manifest


def is_backed_up(name: str) -> bool:
    """Whether a backup may hold a file at this path. None that may can lie outside the home."""
    parts = re.split(r"[/\\]", name)
    if parts[0] not in FOLDERS or len(parts) < 2 or "\0" in name:
        return False
    if {"", ".", "..", *_REBUILDABLE}.intersection(parts):
        return False
    is_left_out = any(fnmatchcase(f"{name}/", f"{pattern}/*") for pattern in _LEFT_OUT)
    return not is_left_out or parts[:2] == ["data", ".user-roots"]


def database_files(home: Home) -> list[Path]:
    """SQLite's file, and those that it keeps beside it."""
    if (path := sqlite_file(home.database_url)) is None:
        return []
    return [path.with_name(path.name + end) for end in ("", "-wal", "-shm", "-journal")]


def home_files(home: Home) -> tuple[list[str], dict[str, str]]:
    """The files to back up, and the links with their targets.

    Links are followed, as their targets may be gone by the time of a restore. But a link that
    leads out of a skill stays a link: every agent can read a skill, and so could read the copy.
    """
    files, links, skills = [], {}, home.skills.resolve()
    apart = {*database_files(home), home.workspaces.resolve()}

    def walk(folder: Path, skipped: set[Path], skill: Path | None) -> None:
        in_skills = folder.is_relative_to(home.skills)
        if in_skills and skill is None and folder != home.skills and any(folder.glob(_SKILL_FILE)):
            skill = folder.resolve()
        for path in sorted(folder.iterdir()):
            name = path.relative_to(home.root).as_posix()
            if not (is_backed_up(name) and path.exists()) or (real := path.resolve()) in skipped:
                continue
            is_inside = real.is_relative_to(skills) or real.is_relative_to(skill or skills)
            if in_skills and not is_inside and (skill or not _holds_skills(real)):
                if path.is_symlink():
                    links[name] = str(path.readlink())
            elif path.is_dir():
                walk(path, skipped | {real}, skill)
            # Else each backup that is kept in data/ would hold all those before it.
            elif path.is_file() and not is_backup(path):
                files.append(name)

    for name in FOLDERS:
        if (folder := home.root / name).is_dir():
            walk(folder, {home.root, folder.resolve(), *apart}, None)
    return files, links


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


def save(home: Home, target: IO[bytes]) -> Manifest:
    """Write a backup of one moment. It runs beside a server, and changes and migrates nothing."""
    if (file := sqlite_file(home.database_url)) and not file.exists():
        raise ToolcribError(_NO_DATABASE)
    with zipfile.ZipFile(target, "w") as archive, dump.snapshot(home.database_url) as db:
        # A document newer than the log would get an append twice, when its call is repeated.
        with home.pausing_edits():
            found = revision(db)  # the first read starts the snapshot
            documents = {path: path.read_bytes() for path in home.data.glob(PROFILES_DOCUMENTS)}
        if found is None:
            raise ToolcribError(_NO_DATABASE)
        if found not in revisions():
            raise ToolcribError("This database is from a newer release. Back it up with that.")
        names, links = home_files(home)
        manifest = Manifest(revision=found, has_profiles=home.profiles.is_dir(), links=links)
        for name, columns in dump.layout(found).items():
            lines = dump.lines(db, name, columns, _REDACTED.get(name, ()))
            checksum = _add(archive, f"tables/{name}.jsonl", lines)
            rows = dump.count(db, name)
            manifest.tables[name] = TableEntry(sha256=checksum, columns=columns, rows=rows)
        for name in names:
            if (path := home.root / name) == home.continuation(path.parent.name):
                checksum = _add(archive, f"home/{name}", [documents.get(path, b"")])
                manifest.files[name] = FileEntry(sha256=checksum, mode=0o600)
            else:
                with suppress(FileNotFoundError):  # it was removed since the listing
                    manifest.files[name] = _add_file(archive, name, path)
        _add(archive, MANIFEST, [manifest.model_dump_json(indent=1).encode()])
    return manifest


def _add(archive: zipfile.ZipFile, name: str, chunks: Iterable[bytes]) -> str:
    """Write a member, and return its checksum."""
    member, checksum = zipfile.ZipInfo(name, time.localtime()[:6]), hashlib.sha256()
    member.compress_type = zipfile.ZIP_DEFLATED
    with archive.open(member, "w", force_zip64=True) as file:
        for chunk in chunks:
            checksum.update(chunk)
            file.write(chunk)
    return checksum.hexdigest()


def _add_file(archive: zipfile.ZipFile, name: str, path: Path) -> FileEntry:
    if name != name.encode(errors="replace").decode():
        raise ToolcribError(f"The name {name!a} is not UTF-8. Rename that file.")
    with path.open("rb") as file:
        found = os.fstat(file.fileno())
        # Not to its end: this very backup may be growing there, through a redirect.
        chunks = (file.read(_CHUNK) for _ in range(0, found.st_size, _CHUNK))
        return FileEntry(sha256=_add(archive, f"home/{name}", chunks), mode=found.st_mode & 0o777)
