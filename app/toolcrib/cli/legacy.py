"""`toolcrib import` and `toolcrib export`."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, BinaryIO

import typer

from toolcrib.cli.options import HomeOption, find_home, opened, unwinding_on_signal
from toolcrib.core.errors import ToolcribError
from toolcrib.core.home import Home
from toolcrib.db import Database
from toolcrib.db.rows import digest
from toolcrib.ops.legacy import importer
from toolcrib.ops.legacy.exporter import export_home
from toolcrib.ops.legacy.reader import Row, read_rows

PROGRESS_SECONDS = 2
OUTCOMES = {
    "known": "already there",
    "updated": "no longer pending",
    "different": "left out (another row with that id is stored)",
    "stuck": "never to be handed out (set their status to pending)",
    "rejected": "rejected",
}


def import_(
    source: Annotated[Path, typer.Argument(metavar="PATH")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and change nothing.")] = False,
    folder: HomeOption = None,
) -> None:
    """Bring in an older home, its data/, or one JSONL file. Running it again adds nothing."""
    home = find_home(folder)
    paths = importer.jsonl_files(source)
    rejected = 0
    with TemporaryDirectory() as scratch:
        stand_in = dry_run and home.lacks_database
        with opened((Home(Path(scratch)) if stand_in else home).database_url) as database:
            copied = list(importer.copy_files(home, database, source, dry_run))
            if not paths and not copied:
                raise ToolcribError(f"{source} holds no JSONL file, and nothing else to bring in.")
            if dry_run:
                print("A dry run, which changes nothing. A real one would say:")
            for name, outcome in copied:
                print(f"{name}: {outcome}")
            for path in paths:
                name = path.relative_to(source) if source.is_dir() else path
                tally = _import_file(home, database, path, str(name), dry_run)
                if tally is None and path == source:
                    raise ToolcribError(f"{path} holds no tasks, memories, messages or denials.")
                rejected += tally["rejected"] if tally else 0
    if rejected:
        raise ToolcribError(f"{rejected} lines were rejected. Fix them, and import them again.")


def _import_file(
    home: Home, database: Database, path: Path, name: str, dry_run: bool
) -> Counter[str] | None:
    rejects = home.data / "rejects" / f"{path.stem}-{digest(str(path.resolve()))[:6]}.rejects"
    saved: BinaryIO | None = None
    tally: Counter[str] = Counter()

    def reject(row: Row) -> None:
        nonlocal saved
        tally["rejected"] += 1
        print(f"{name}:{row.number}: {row.problem}", file=sys.stderr)
        if not dry_run:
            rejects.parent.mkdir(exist_ok=True, parents=True)
            saved = saved or stack.enter_context(rejects.open("wb"))
            saved.write(row.as_bytes() + b"\n")

    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        if (kind := importer.format_of(file, path.name)) is None:
            print(f"{name}: skipped, as its rows are in none of the four formats")
            return None
        rows = _with_progress(file, name, path.stat().st_size)
        tally.update(importer.import_rows(database, kind, rows, reject, dry_run))
    counts = [
        f"{tally['added']} added",
        *(f"{tally[k]} {v}" for k, v in OUTCOMES.items() if tally[k]),
    ]
    print(
        f"{name}: {kind.name}, {', '.join(counts)}" + (f" and saved to {rejects}" if saved else "")
    )
    return tally


def _with_progress(file: BinaryIO, name: str, size: int) -> Iterator[Row]:
    said_at = time.monotonic()
    for row in read_rows(file):
        if time.monotonic() > said_at + PROGRESS_SECONDS:
            print(f"{name}: {file.tell() / size:.0%}", file=sys.stderr)
            said_at = time.monotonic()
        yield row


def export(
    target: Annotated[Path, typer.Argument(metavar="DIR")],
    force: Annotated[bool, typer.Option("--force", help="Overwrite files in DIR.")] = False,
    folder: HomeOption = None,
) -> None:
    """Write DIR/data/ in the older formats, from one snapshot."""
    home = find_home(folder)
    if home.lacks_database:
        raise ToolcribError(f"{home.root} has no database. Name the right folder with --home.")
    with unwinding_on_signal(), opened(home.database_url) as database:
        for path, held in export_home(home, database, target, force):
            print(f"{path}: {held}")
