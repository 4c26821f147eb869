"""What every command needs: its home, and that home's database."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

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


@contextmanager
def opened(url: str) -> Iterator[Database]:
    database = Database(url)
    try:
        migrate(database)
        yield database
    finally:
        database.engine.dispose()
