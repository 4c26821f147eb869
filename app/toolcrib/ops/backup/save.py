"""Writing a backup, beside a running server. It changes nothing, and migrates nothing."""

import os
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from toolcrib.core.errors import ToolcribError
from toolcrib.core.home import PROFILES_DOCUMENTS, Home
from toolcrib.db import Connection, dump
from toolcrib.db.engines import sqlite_file
from toolcrib.db.migrate import revision, revisions
from toolcrib.ops.backup.archive import MANIFEST, File, Manifest, Table, add
from toolcrib.ops.backup.contents import home_files

_CHUNK = 1 << 20
_REDACTED = {"calls": ("arguments", "result", "structured", "approval", "original")}
"""A call that is held, or may be repeated, is stored whole. A backup blanks its secrets too."""


def save(home: Home, target: IO[bytes]) -> Manifest:
    """The tables come from one snapshot, and the continuation documents from the same moment."""
    if (file := sqlite_file(home.database_url)) and not file.exists():
        raise _no_database()
    with zipfile.ZipFile(target, "w") as archive, dump.snapshot(home.database_url) as db:
        # A document newer than the log would get an append twice, when its call is repeated.
        with home.pausing_edits():
            found = revision(db)  # the first read starts the snapshot
            documents = {path: path.read_bytes() for path in home.data.glob(PROFILES_DOCUMENTS)}
        if found is None:
            raise _no_database()
        if found not in revisions():
            raise ToolcribError("This database is from a newer release. Back it up with that.")
        names, links = home_files(home)
        manifest = Manifest(revision=found, has_profiles=home.profiles.is_dir(), links=links)
        for name, columns in dump.layout(found).items():
            manifest.tables[name] = _add_table(archive, db, name, columns)
        for name in names:
            if (path := home.root / name) == home.continuation(path.parent.name):
                checksum = add(archive, f"home/{name}", [documents.get(path, b"")])
                manifest.files[name] = File(sha256=checksum, mode=0o600)
            else:
                with suppress(FileNotFoundError):  # it was removed since the listing
                    manifest.files[name] = _add_file(archive, name, path)
        add(archive, MANIFEST, [manifest.model_dump_json(indent=1).encode()])
    return manifest


def _no_database() -> ToolcribError:
    advice = "Set TOOLCRIB_DATABASE_URL and --home as the server has them."
    return ToolcribError(f"No database was found, so no backup was made. {advice}")


def _add_table(archive: zipfile.ZipFile, db: Connection, name: str, columns: list[str]) -> Table:
    rows = 0

    def counted() -> Iterator[bytes]:
        nonlocal rows
        for chunk in dump.lines(db, name, columns, _REDACTED.get(name, ())):
            rows += chunk.count(b"\n")
            yield chunk

    checksum = add(archive, f"tables/{name}.jsonl", counted())
    return Table(sha256=checksum, columns=columns, rows=rows)


def _add_file(archive: zipfile.ZipFile, name: str, path: Path) -> File:
    if name != name.encode(errors="replace").decode():
        raise ToolcribError(f"The name {name!a} is not UTF-8. Rename that file.")
    with path.open("rb") as file:
        found = os.fstat(file.fileno())
        # Not to its end: this very backup may be growing there, through a redirect.
        chunks = (file.read(_CHUNK) for _ in range(0, found.st_size, _CHUNK))
        return File(sha256=add(archive, f"home/{name}", chunks), mode=found.st_mode & 0o777)
