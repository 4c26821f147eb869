"""What the commands share: the home, and its database."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from toolcrib.core.home import Home
from toolcrib.db import Connection, Database
from toolcrib.db.dump import connected
from toolcrib.db.migrate import migrate

HomeOption = Annotated[
    Home,
    typer.Option(
        metavar="DIR",
        parser=lambda folder: Home.find(Path(folder)),
        default_factory=lambda: Home.find().root,
        show_default=False,
        help="Default: $TOOLCRIB_HOME, else this folder if it holds profiles/, else ~/.toolcrib.",
    ),
]


@contextmanager
def opened(url: str) -> Iterator[Database]:
    """The database, migrated to this release's format."""
    with connected(url) as database:
        migrate(database)
        yield database


@contextmanager
def transaction(home: Home) -> Iterator[Connection]:
    home.prepare()
    with opened(home.database_url) as database, database.transaction_for() as db:
        yield db
