"""`toolcrib backup` and `toolcrib restore`."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Annotated

import typer

from toolcrib.cli.options import HomeOption
from toolcrib.cli.signals import unwinding_on_signal
from toolcrib.core.errors import ToolcribError
from toolcrib.core.files import replacing
from toolcrib.core.home import Home

PIPE = Path("-")


def backup(
    target: Annotated[Path, typer.Argument(metavar="FILE", help="A ZIP file, or - for stdout.")],
    folder: HomeOption = None,
) -> None:
    """Save the database and the home's files, all but workspaces. It works while serving."""
    from toolcrib.ops.backup.save import save

    home = Home.find(folder)
    with unwinding_on_signal(), _writing(target) as (file, replaces_rows):
        manifest = save(home, file, expects_rows=replaces_rows)
    where = "stdout" if target == PIPE else f"{target} (mode 0600)"
    print(
        f"Saved {manifest.summary()} to {where}.\n"
        "It holds passwords and the operator key, unencrypted: keep it private.",
        file=sys.stderr if target == PIPE else sys.stdout,
    )


def restore(
    source: Annotated[Path, typer.Argument(metavar="FILE", help="A backup, or - for stdin.")],
    folder: HomeOption = None,
) -> None:
    """Put a backup in place, on SQLite or PostgreSQL. Stop the server first."""
    from toolcrib.ops.backup.restore import restore

    home = Home.find(folder)
    with unwinding_on_signal() as ignore_signals, _reading(source) as file:
        done = restore(home, file, before_replacing=ignore_signals)
    print(f"Restored {done.manifest.summary()} of {done.manifest.created_at[:19]}Z to {home.root}.")
    if done.kept_folder:
        print(f"What it replaced is in {done.kept_folder}.")
    if done.kept_schema:
        print(f"The tables that it replaced are in the schema {done.kept_schema}.")


@contextmanager
def _writing(target: Path) -> Iterator[tuple[IO[bytes], bool]]:
    """The file to write, and whether it will replace a backup that has tables."""
    from toolcrib.ops.backup.archive import has_tables, is_backup

    if target == PIPE:
        if sys.stdout.isatty():
            raise ToolcribError("A backup is not text. Name a file, or redirect stdout.")
        yield sys.stdout.buffer, False
        return
    if target.exists():
        if not target.is_file() or (target.stat().st_size and not is_backup(target)):
            raise ToolcribError(f"{target} exists, and is not a backup. Name a new file.")
        target.chmod(0o600)  # which the new one inherits
    with replacing(target, mode=0o600) as file:
        yield file, has_tables(target)


@contextmanager
def _reading(source: Path) -> Iterator[IO[bytes]]:
    with TemporaryFile() if source == PIPE else source.open("rb") as file:
        if source == PIPE:
            shutil.copyfileobj(sys.stdin.buffer, file)  # a ZIP is read from its end
        yield file
