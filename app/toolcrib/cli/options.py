"""What every command needs: its home, and that home's database."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from toolcrib.core.errors import ToolcribError
from toolcrib.core.home import Home
from toolcrib.db import Database
from toolcrib.db.engines import sqlite_file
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


def find_home(folder: Path | None, *, must_have_database: bool = False) -> Home:
    """The home, for a command that uses its database.

    Refuses one that is half restored, or whose database is in a variable that is not set here.
    """
    home = Home.find(folder)
    home.require_whole()
    home.require_database()
    if must_have_database and (file := sqlite_file(home.database_url)) and not file.exists():
        raise ToolcribError(f"{home.root} has no database. Name the right folder with --home.")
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
