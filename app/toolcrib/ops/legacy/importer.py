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
from toolcrib.db import Database
from toolcrib.db.rows import Line
from toolcrib.ops.legacy.formats import Format, recognise
from toolcrib.ops.legacy.reader import Row, read_rows

# One transaction. Small enough that a running server's writes wait for it only a moment.
BATCH_ROWS = 2000
BATCH_CHARS = 4_000_000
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


def import_rows(
    database: Database,
    kind: Format,
    rows: Iterable[Row],
    reject: Callable[[Row], None],
    dry_run: bool = False,
) -> Counter[str]:
    """Counts the rows as `added`, `known`, `different` (from the stored one) or `rejected`."""
    tally: Counter[str] = Counter()
    chars = 0

    def good_lines() -> Iterator[Line]:
        nonlocal chars
        for row in rows:
            if row.value is not None:
                try:
                    chars += len(row.text)
                    yield kind.line.of(row.value)
                    continue
                except ValidationError as error:
                    row.problem = explain(error)
            tally["rejected"] += 1
            reject(row)

    def save(batch: list[Line]) -> None:
        with database.transaction() as db:
            tally.update(kind.save(db, batch))
            users.note(db, filter(None, map(kind.user_of, batch)))
            if dry_run:
                db.rollback()

    batch: list[Line] = []
    for line in kind.identify(good_lines()):
        batch.append(line)
        if len(batch) == BATCH_ROWS or chars > BATCH_CHARS:
            save(batch)
            batch, chars = [], 0
    if batch:
        save(batch)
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
    """Continuation documents, and the configuration that this home lacks, with what befell each."""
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
