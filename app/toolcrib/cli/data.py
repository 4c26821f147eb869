"""The commands that move a home's data: `backup`, `restore`, `vacuum`, `import` and `export`."""

import os
import shutil
import stat
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Annotated, BinaryIO

import typer

from toolcrib.cli.options import HomeOption, find_home, opened, unwinding_on_signal
from toolcrib.core.errors import ToolcribError
from toolcrib.core.files import replacing
from toolcrib.core.home import Home
from toolcrib.db import Database
from toolcrib.db.engines import sqlite_file
from toolcrib.db.rows import digest
from toolcrib.ops.backup import restore as restoring
from toolcrib.ops.backup.archive import is_backup, left_out, save
from toolcrib.ops.legacy import files
from toolcrib.ops.legacy.reader import Row, read_rows

PIPE = Path("-")
PROGRESS_SECONDS = 2
OUTCOMES = {
    "known": "already there",
    "updated": "no longer pending",
    "different": "left out (another row with that id is stored)",
    "stuck": "never to be handed out (set their status to pending)",
    "rejected": "rejected",
}


def backup(
    target: Annotated[Path, typer.Argument(metavar="FILE", help="A ZIP file, or - for stdout.")],
    folder: HomeOption = None,
) -> None:
    """Save the database and the home's files, all but workspaces. It works while serving."""
    home = find_home(folder)
    with unwinding_on_signal(), _writing(target) as file:
        manifest = save(home, file)
    report = [
        f"Saved {manifest.summary()} to {'stdout' if target == PIPE else target}.",
        "It holds passwords and the operator key, unencrypted: keep it private.",
        *(f"Left out: {path}. Copy it yourself, if you need it." for path in left_out(home)),
    ]
    print(*report, sep="\n", file=sys.stderr if target == PIPE else sys.stdout)


def restore(
    source: Annotated[Path, typer.Argument(metavar="FILE", help="A backup, or - for stdin.")],
    folder: HomeOption = None,
) -> None:
    """Put a backup in place, on SQLite or PostgreSQL. Stop the server first."""
    with (
        unwinding_on_signal() as ignore_signals,
        TemporaryFile() if source == PIPE else source.open("rb") as file,
    ):
        if source == PIPE:
            shutil.copyfileobj(sys.stdin.buffer, file)  # a ZIP is read from its end
        report = restoring.restore(Home.find(folder), file, before_replacing=ignore_signals)
    print(*report, sep="\n")


def vacuum(folder: HomeOption = None) -> None:
    """Rewrite SQLite's file without its unused space. Stop the server first."""
    home = find_home(folder)
    path = sqlite_file(home.database_url)
    if path is None:
        raise ToolcribError("This command is for SQLite. On PostgreSQL, run VACUUM FULL in psql.")
    if not path.exists():
        raise ToolcribError(f"There is no database at {path}. Check --home.")
    with home.occupied(alone=True), opened(home.database_url) as database:
        before = path.stat().st_size
        database.vacuum()
    print(f"Rewrote {path}: {before / 1e6:,.1f} MB, now {path.stat().st_size / 1e6:,.1f} MB.")


@contextmanager
def _writing(target: Path) -> Iterator[IO[bytes]]:
    """The file to write, which only its owner can read."""
    if target == PIPE:
        if sys.stdout.isatty():
            raise ToolcribError("A backup is not text. Name a file, or redirect stdout.")
        if os.name == "posix" and stat.S_ISREG(os.fstat(1).st_mode):
            with suppress(PermissionError):  # another user's shell made it, as with sudo
                os.fchmod(1, 0o600)
        yield sys.stdout.buffer
        return
    if target.exists():
        if not target.is_file() or (target.stat().st_size and not is_backup(target)):
            raise ToolcribError(f"{target} exists, and is not a backup. Name a new file.")
        target.chmod(0o600)  # which the new one inherits
    with replacing(target, mode=0o600) as file:
        yield file


def import_(
    source: Annotated[Path, typer.Argument(metavar="PATH")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and change nothing.")] = False,
    folder: HomeOption = None,
) -> None:
    """Bring in an older home, its data/, or one JSONL file. Running it again adds nothing."""
    home = find_home(folder)
    paths = files.jsonl_files(source)
    rejected = 0
    with TemporaryDirectory() as scratch:
        stand_in = dry_run and home.lacks_database
        with opened((Home(Path(scratch)) if stand_in else home).database_url) as database:
            copied = list(files.copy_files(home, database, source, dry_run))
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
    tally: Counter[str] = Counter()

    def reject(row: Row) -> None:
        print(f"{name}:{row.number}: {row.problem}", file=sys.stderr)
        if not dry_run:
            rejects.parent.mkdir(exist_ok=True)
            with rejects.open("ab" if tally["rejected"] else "wb") as saved:
                saved.write(row.as_bytes() + b"\n")
        tally["rejected"] += 1

    with path.open("rb") as file:
        if (kind := files.format_of(file, path.name)) is None:
            print(f"{name}: skipped, as its rows are in none of the four formats")
            return None
        rows = _with_progress(file, name, path.stat().st_size)
        tally.update(files.import_rows(database, kind, rows, reject, dry_run))
    others = "".join(f", {tally[key]} {words}" for key, words in OUTCOMES.items() if tally[key])
    where = f" and saved to {rejects}" if tally["rejected"] and not dry_run else ""
    print(f"{name}: {kind.name}, {tally['added']} added{others}{where}")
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
        for path, held in files.export_home(home, database, target, force):
            print(f"{path}: {held}")
