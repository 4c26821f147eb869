"""Writing a backup, beside a running server. It changes nothing, and migrates nothing."""

import os
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from toolcrib.core.errors import ToolcribError
from toolcrib.core.home import Home
from toolcrib.db import Connection, Database, dump
from toolcrib.db.engines import sqlite_file
from toolcrib.db.migrate import revision, revisions
from toolcrib.ops.backup.archive import MANIFEST, File, Manifest, Table, add
from toolcrib.ops.backup.contents import home_files

_CHUNK = 1 << 20


def save(home: Home, target: IO[bytes], expects_rows: bool = False) -> Manifest:
    """The tables come from one snapshot. Only a home that was never served may have none."""
    home.require_whole()
    home.require_database()
    if home.lacks_database and not home.profiles.is_dir():
        raise ToolcribError(f"{home.root} holds nothing to save. Name a home with --home.")
    names, links = home_files(home)
    manifest = Manifest(revision=None, has_profiles=home.profiles.is_dir(), links=links)
    with zipfile.ZipFile(target, "w") as archive:
        if (file := sqlite_file(home.database_url)) is None or file.exists():
            _add_tables(archive, manifest, Database(home.database_url))
        if not manifest.tables and (expects_rows or home.operator_key.exists()):
            advice = "Set TOOLCRIB_DATABASE_URL and --home as the server has them."
            raise ToolcribError(f"No database was found, so no backup was made. {advice}")
        for name in names:
            with suppress(FileNotFoundError):  # it was removed since the listing
                manifest.files[name] = _add_file(archive, name, home.root / name)
        add(archive, MANIFEST, [manifest.model_dump_json(indent=1).encode()])
    return manifest


def _add_tables(archive: zipfile.ZipFile, manifest: Manifest, database: Database) -> None:
    try:
        with database.snapshot() as db:
            manifest.revision = revision(db)
            if manifest.revision not in (None, *revisions()):
                raise ToolcribError("This database is from a newer release. Back it up with that.")
            layout = dump.layout(manifest.revision) if manifest.revision else {}
            for name, columns in layout.items():
                manifest.tables[name] = _add_table(archive, db, name, columns)
    finally:
        database.engine.dispose()


def _add_table(archive: zipfile.ZipFile, db: Connection, name: str, columns: list[str]) -> Table:
    rows = 0

    def counted() -> Iterator[bytes]:
        nonlocal rows
        for chunk in dump.lines(db, name, columns):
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
