"""Writing a backup, beside a running server. It changes nothing, and migrates nothing."""

import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from toolcrib.core.errors import ToolcribError
from toolcrib.core.home import Home
from toolcrib.db import Connection, Database
from toolcrib.db.migrate import revision, revisions
from toolcrib.services.backup.archive import MANIFEST, File, Manifest, Table, add
from toolcrib.stores import dump


def save(home: Home, names: list[str], database: Database, target: IO[bytes]) -> Manifest:
    """`names` are the home's files. The tables come from one snapshot."""
    with zipfile.ZipFile(target, "w") as archive:
        with database.snapshot() as db:
            manifest = Manifest(revision=revision(db))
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
    mode = path.stat().st_mode & 0o777
    with path.open("rb") as file:
        chunks = iter(partial(file.read, 1 << 20), b"")
        return File(sha256=add(archive, f"home/{name}", chunks), mode=mode)
