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
from toolcrib.db.migrate import revision, revisions
from toolcrib.ops.backup.archive import MANIFEST, File, Manifest, Table, add

_CHUNK = 1 << 20


def save(home: Home, names: list[str], database: Database, target: IO[bytes]) -> Manifest:
    """`names` are the home's files. The tables come from one snapshot."""
    with zipfile.ZipFile(target, "w") as archive:
        with database.snapshot() as db:
            manifest = Manifest(revision=revision(db), has_profiles=home.profiles.is_dir())
            if manifest.revision not in (None, *revisions()):
                raise ToolcribError("This database is from a newer release. Back it up with that.")
            layout = dump.layout(manifest.revision) if manifest.revision else {}
            for name, columns in layout.items():
                manifest.tables[name] = _add_table(archive, db, name, columns)
        for name in names:
            with suppress(FileNotFoundError):  # it was removed since the listing
                manifest.files[name] = _add_file(archive, name, home.root / name)
        add(archive, MANIFEST, [manifest.model_dump_json(indent=1).encode()])
    return manifest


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
