"""What the commands share: the home, its database, and stopping cleanly."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from toolcrib.core.home import Home
from toolcrib.db import Database
from toolcrib.db.dump import connected
from toolcrib.db.migrate import migrate

_STOPS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP", "SIGINT")]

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
    """The home, for a command that uses its database."""
    home = Home.find(folder)
    home.prepare()
    return home


@contextmanager
def opened(url: str) -> Iterator[Database]:
    """The database, migrated to this release's format."""
    with connected(url) as database:
        migrate(database)
        yield database


@contextmanager
def unwinding_on_signal() -> Iterator[Callable[[], None]]:
    """Exit through `finally` blocks on a signal. After the yielded call, ignore signals."""

    def ignore() -> None:
        for each in _STOPS:
            signal.signal(each, signal.SIG_IGN)

    def unwind(number: int, _: object) -> None:
        ignore()
        raise SystemExit(f"toolcrib: Stopped by {signal.Signals(number).name} before it was done.")

    before = {each: signal.getsignal(each) for each in _STOPS}
    for each, handler in before.items():
        if handler != signal.SIG_IGN:  # as under nohup
            signal.signal(each, unwind)
    try:
        yield ignore
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
