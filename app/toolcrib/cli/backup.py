"""`toolcrib backup`, `restore` and `vacuum`."""

import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Annotated

import typer

from toolcrib.cli.options import HomeOption, find_home, opened, unwinding_on_signal
from toolcrib.core.errors import ToolcribError
from toolcrib.core.files import replacing
from toolcrib.core.home import Home
from toolcrib.db.engines import sqlite_file
from toolcrib.ops.backup import restore as restoring
from toolcrib.ops.backup.archive import is_backup
from toolcrib.ops.backup.contents import left_out
from toolcrib.ops.backup.save import save

PIPE = Path("-")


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
