"""Bringing the older files in, and writing them out.

An import streams, adds only what is new, and never touches its source.
"""

import filecmp
import json
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import ValidationError

from toolcrib.auth import users
from toolcrib.core.errors import ToolcribError, explain
from toolcrib.core.files import replacing, write_atomically
from toolcrib.core.home import PROFILES_DOCUMENTS, USERS_DOCUMENTS, Home
from toolcrib.db import Connection, Database, lock
from toolcrib.db.rows import Line
from toolcrib.features.continuation import store as continuations
from toolcrib.ops.backup.archive import REPLACED
from toolcrib.ops.legacy.formats import FORMATS, Format, recognise
from toolcrib.ops.legacy.reader import Row, read_rows

Reject = Callable[[Row], None]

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
    kind: Format, rows: Iterable[Row], reject: Reject, chars: int = BATCH_CHARS
) -> Iterator[list[Line]]:
    """The valid rows, in lists of about `chars` characters. `reject` gets each of the others."""
    batch, size = [], 0
    for line in kind.assign_ids(_valid_lines(kind, rows, reject)):
        batch.append(line)
        if (size := size + max(len(str(line.original)), MIN_ROW_CHARS)) >= chars:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _valid_lines(kind: Format, rows: Iterable[Row], reject: Reject) -> Iterator[Line]:
    for row in rows:
        if row.value is None or row.problem:
            reject(row)
            continue
        try:
            yield kind.line.of(row.value)
        except ValidationError as error:
            reject(row._replace(problem=explain(error)))


def save(db: Connection, kind: Format, batch: list[Line]) -> Counter[str]:
    """Store the new rows. Returns how many were `added`, `known`, `different` and so on."""
    lock(db, "import")
    tally = kind.save(db, batch)
    users.note(db, filter(None, map(kind.user_of, batch)))
    return tally


def import_rows(
    database: Database, kind: Format, rows: Iterable[Row], reject: Reject, dry_run: bool = False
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
    data = data_folder(source)
    found = (path for path in data.rglob("[!.]*") if path.suffix.lower() == ".jsonl")
    # Else an import would bring back what a restore has just replaced.
    replaced = data / Path(REPLACED).name
    return sorted(path for path in found if path.is_file() and not path.is_relative_to(replaced))


def copy_files(
    home: Home, database: Database, source: Path, dry_run: bool
) -> Iterator[tuple[Path, str]]:
    """Copy the configuration and continuation documents that the home lacks. Yields outcomes."""
    data = data_folder(source)
    names = {path: path.relative_to(source) for it in CONFIGURATION for path in source.glob(it)}
    names |= {path: "data" / path.relative_to(data) for path in data.glob(PROFILES_DOCUMENTS)}
    for theirs in sorted(filter(Path.is_file, names)):
        if home.add_file(name := names[theirs], theirs, dry_run):
            yield name, "copied"
        else:
            is_same = (ours := home.root / name).exists() and filecmp.cmp(ours, theirs, False)
            yield name, "already there" if is_same else KEPT
    for theirs in sorted(data.glob(USERS_DOCUMENTS)):
        profile, folder, document = continuations.read_file(theirs)
        with database.transaction() as db:
            if (found := continuations.get(db, profile, folder)) is None and not dry_run:
                continuations.put(db, profile, folder, document)
        outcome = "copied" if found is None else "already there" if found == document else KEPT
        yield "data" / theirs.relative_to(data), outcome


def import_advice(home: Home, database: Database) -> str | None:
    """What to run, if the home has older files whose first rows are not in its database."""
    names = []
    for path in jsonl_files(home.data):
        with path.open("rb") as file:
            if kind := format_of(file, path.name):
                with closing(read_rows(file)) as rows:
                    sample = islice(rows, SAMPLE_ROWS)
                    if import_rows(database, kind, sample, lambda row: None, dry_run=True)["added"]:
                        names.append(str(path.relative_to(home.root)))
    root = shlex.quote(str(home.root))
    advice = f"Not imported yet: {', '.join(names)}. Run: toolcrib import {root} --home {root}"
    return advice if names else None


def as_line(row: dict[str, Any]) -> bytes:
    text = json.dumps(row, ensure_ascii=False)
    for char in "\x85\u2028\u2029":  # some readers would end the line at these
        text = text.replace(char, f"\\u{ord(char):04x}")
    return text.encode(errors="backslashreplace") + b"\n"


def export_home(
    home: Home, database: Database, folder: Path, force: bool
) -> Iterator[tuple[Path, str]]:
    """Each file, with what it holds, as it is written."""
    files = [*home.data.glob(PROFILES_DOCUMENTS), *home.data.glob(USERS_DOCUMENTS)]
    documents = {folder / path.relative_to(home.root): path.read_bytes() for path in files}
    with database.snapshot() as db:
        for row in continuations.every(db):
            path = folder / "data" / row.profile / row.user_folder / "continuation.md"
            documents[path] = row.text.encode(errors="replace")
        targets = [*(folder / each.path for each in FORMATS), *documents]
        if (taken := [path for path in targets if path.exists()]) and not force:
            raise ToolcribError(f"{taken[0]} exists. Name another folder, or use --force.")
        for path in taken:
            path.chmod(0o600)  # which the new one inherits
        for kind in FORMATS:
            count = 0
            with replacing(folder / kind.path, mode=0o600) as file:
                for line in kind.export(db):
                    file.write(as_line(line))
                    count += 1
            yield folder / kind.path, f"{count} rows"
    for path, data in sorted(documents.items()):
        write_atomically(path, data, mode=0o600)
        yield path, "copied"
