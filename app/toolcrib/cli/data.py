"""The commands that move a home's data: `backup`, `restore`, `vacuum`, `import` and `export`."""

import os
import shutil
import signal
import stat
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Annotated, Any

import typer

from toolcrib.cli.options import HomeOption, opened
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
_STOPS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP", "SIGINT")]
OUTCOMES = {
    "known": "already there",
    "updated": "no longer pending",
    "different": "left out (another row with that id is stored)",
    "stuck": "never to be handed out (set their status to pending)",
    "rejected": "rejected",
}


def backup(
    home: HomeOption,
    target: Annotated[Path, typer.Argument(metavar="FILE", help="A ZIP file, or - for stdout.")],
) -> None:
    """Save the database and the home's files, all but workspaces. It works while serving."""
    home.prepare()
    _on_stop_signal(_unwind)
    with _writing(target) as file:
        manifest = save(home, file)
    report = [
        f"Saved {manifest.summary()} to {'stdout' if target == PIPE else target}.",
        "It holds passwords and the operator key, unencrypted: keep it private.",
        *(f"Left out: {path}. Copy it yourself, if you need it." for path in left_out(home)),
    ]
    print(*report, sep="\n", file=sys.stderr if target == PIPE else sys.stdout)


def restore(
    home: HomeOption,
    source: Annotated[Path, typer.Argument(metavar="FILE", help="A backup, or - for stdin.")],
) -> None:
    """Put a backup in place, on SQLite or PostgreSQL. Stop the server first."""
    _on_stop_signal(_unwind)
    with TemporaryFile() if source == PIPE else source.open("rb") as file:
        if source == PIPE:
            shutil.copyfileobj(sys.stdin.buffer, file)  # a ZIP is read from its end
        report = restoring.restore(home, file, lambda: _on_stop_signal(signal.SIG_IGN))
    print(*report, sep="\n")


def vacuum(home: HomeOption) -> None:
    """Rewrite SQLite's file without its unused space. Stop the server first."""
    home.prepare()
    path = sqlite_file(home.database_url)
    if path is None:
        raise ToolcribError("This command is for SQLite. On PostgreSQL, run VACUUM FULL in psql.")
    if not path.exists():
        raise ToolcribError(f"There is no database at {path}. Check --home.")
    with home.occupied(alone=True), opened(home.database_url) as database:
        before = path.stat().st_size
        database.vacuum()
    print(f"Rewrote {path}: {before / 1e6:,.1f} MB, now {path.stat().st_size / 1e6:,.1f} MB.")


def _on_stop_signal(handler: Any) -> None:
    for each in _STOPS:
        if signal.getsignal(each) != signal.SIG_IGN:  # as under nohup
            signal.signal(each, handler)


def _unwind(number: int, _: object) -> None:
    """Exit through the `finally` blocks, which remove what is half written."""
    _on_stop_signal(signal.SIG_IGN)
    sys.exit(f"toolcrib: Stopped by {signal.Signals(number).name} before it was done.")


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
    home: HomeOption,
    source: Annotated[Path, typer.Argument(metavar="PATH")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and change nothing.")] = False,
) -> None:
    """Bring in an older home, its data/, or one JSONL file. Running it again adds nothing."""
    home.prepare()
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
                saved.write(row.text.encode(errors="surrogateescape") + b"\n")
        tally["rejected"] += 1

    with path.open("rb") as file:
        if (kind := files.format_of(file, path.name)) is None:
            print(f"{name}: skipped, as its rows are in none of the four formats")
            return None
        tally.update(files.import_rows(database, kind, read_rows(file), reject, dry_run))
    others = "".join(f", {tally[key]} {words}" for key, words in OUTCOMES.items() if tally[key])
    where = f" and saved to {rejects}" if tally["rejected"] and not dry_run else ""
    print(f"{name}: {kind.name}, {tally['added']} added{others}{where}")
    return tally


def export(
    home: HomeOption,
    target: Annotated[Path, typer.Argument(metavar="DIR")],
    force: Annotated[bool, typer.Option("--force", help="Overwrite files in DIR.")] = False,
) -> None:
    """Write DIR/data/ in the older formats, from one snapshot."""
    home.prepare()
    if home.lacks_database:
        raise ToolcribError(f"{home.root} has no database. Name the right folder with --home.")
    _on_stop_signal(_unwind)
    with opened(home.database_url) as database:
        for path, held in files.export_home(home, database, target, force):
            print(f"{path}: {held}")
