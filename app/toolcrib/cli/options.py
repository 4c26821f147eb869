"""What every command needs: its home, and that home's database."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from toolcrib.core.home import Home
from toolcrib.db import Database
from toolcrib.db.migrate import migrate

HomeOption = Annotated[
    Path | None,
    typer.Option(
        "--home",
        metavar="DIR",
        show_default=False,
        help="Default: $TOOLCRIB_HOME, else this folder if it holds profiles/, else ~/.toolcrib.",
    ),
]


def find_home(folder: Path | None) -> Home:
    """The home, for a command that uses its database. Refuses one that is half restored."""
    home = Home.find(folder)
    home.require_whole()
    return home


@contextmanager
def opened(url: str) -> Iterator[Database]:
    """The database, migrated to this release's format."""
    database = Database(url)
    try:
        migrate(database)
        yield database
    finally:
        database.engine.dispose()
