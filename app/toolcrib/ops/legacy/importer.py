"""Bringing the older files in. It streams, adds only what is new, and never touches the source."""

import filecmp
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from toolcrib.auth import users
from toolcrib.core.errors import ToolcribError, explain
from toolcrib.core.files import write_atomically
from toolcrib.core.home import Home, continuation_documents
from toolcrib.db import Connection, Database
from toolcrib.db.rows import Line
from toolcrib.ops.legacy.formats import Format, recognise
from toolcrib.ops.legacy.reader import Row, read_rows

BATCH_CHARS = 500_000
"""The text that one transaction imports. A running server's writes wait for it."""
MIN_ROW_CHARS = 250
"""A shorter row counts as this long, which bounds the rows in a batch."""
SAMPLE_ROWS = 100
KEPT = "not copied: this home has a different one"
CONFIGURATION = [
    "profiles/*.y*ml",
    "directives/*.md",
    "directives/manifest.json",
    "config/settings.json",
]


def format_of(file: BinaryIO, name: str) -> Format | None:
    with closing(read_rows(file)) as rows:
        return recognise([row.value for row in islice(rows, SAMPLE_ROWS) if row.value], name)


def batches(
    kind: Format, rows: Iterable[Row], reject: Callable[[Row], None], chars: int = BATCH_CHARS
) -> Iterator[list[Line]]:
    """The valid rows, in lists of about `chars` characters. `reject` gets each of the others."""
    size = 0

    def valid_lines() -> Iterator[Line]:
        nonlocal size
        for row in rows:
            if row.value is not None:
                try:
                    size += max(len(row.text), MIN_ROW_CHARS)
                    yield kind.line.of(row.value)
                    continue
                except ValidationError as error:
                    row.problem = explain(error)
            reject(row)

    batch: list[Line] = []
    for line in kind.assign_ids(valid_lines()):
        batch.append(line)
        if size >= chars:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def save(db: Connection, kind: Format, batch: list[Line]) -> Counter[str]:
    """Store the new rows. Returns how many were `added`, `known`, `different` and so on."""
    tally = kind.save(db, batch)
    users.note(db, filter(None, map(kind.user_of, batch)))
    return tally


def import_rows(
    database: Database,
    kind: Format,
    rows: Iterable[Row],
    reject: Callable[[Row], None],
    dry_run: bool = False,
) -> Counter[str]:
    """Save each batch in a transaction of its own, outside a server."""
    tally: Counter[str] = Counter()
    for batch in batches(kind, rows, reject):
        with database.transaction() as db:
            tally.update(save(db, kind, batch))
            if dry_run:
                db.rollback()
    return tally


def data_folder(source: Path) -> Path:
    return source / "data" if (source / "data").is_dir() else source


def jsonl_files(source: Path) -> list[Path]:
    if not source.exists():
        raise ToolcribError(f"{source} does not exist. Name an older home, its data/, or a file.")
    if not source.is_dir():
        return [source]
    found = data_folder(source).rglob("[!.]*")
    return sorted(path for path in found if path.suffix.lower() == ".jsonl" and path.is_file())


def copy_files(home: Home, source: Path, dry_run: bool) -> Iterator[tuple[Path, str]]:
    """Copy the configuration and continuation documents that the home lacks. Yields outcomes."""
    lacking = home.lacks(source, CONFIGURATION)
    if not dry_run:
        home.copy_in(source, lacking)
    for theirs in sorted(path for pattern in CONFIGURATION for path in source.glob(pattern)):
        name = theirs.relative_to(source)
        if name in lacking:
            yield name, "copied"
        elif not _are_same(home.root / name, theirs):
            yield name, KEPT
    for theirs in continuation_documents(data := data_folder(source)):
        ours = home.data / theirs.relative_to(data)
        if not ours.exists():
            outcome = "copied"
            if not dry_run:
                write_atomically(ours, theirs.read_bytes())
        else:
            outcome = "already there" if _are_same(ours, theirs) else KEPT
        yield theirs.relative_to(source), outcome


def _are_same(ours: Path, theirs: Path) -> bool:
    return ours.exists() and filecmp.cmp(ours, theirs, shallow=False)


def not_imported(home: Home, database: Database) -> list[Path]:
    """The older files in a home whose first rows are not in its database."""
    found = []
    for path in jsonl_files(home.data) if home.data.is_dir() else ():
        with path.open("rb") as file:
            if kind := format_of(file, path.name):
                with closing(read_rows(file)) as rows:
                    sample = islice(rows, SAMPLE_ROWS)
                    if import_rows(database, kind, sample, lambda row: None, dry_run=True)["added"]:
                        found.append(path)
    return found
