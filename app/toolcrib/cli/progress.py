"""A progress display for reading a long file."""

import os
import time
from collections.abc import Iterable, Iterator
from typing import BinaryIO, TypeVar

T = TypeVar("T")
PLAIN_EVERY_SECONDS = 2


def reading(file: BinaryIO, name: str, items: Iterable[T]) -> Iterator[T]:
    """A bar on a terminal. Into a pipe or a log, a line every few seconds."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    size, console, said_at = os.fstat(file.fileno()).st_size, Console(stderr=True), time.monotonic()
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task(escape(name), total=size)
        for count, item in enumerate(items):
            if count % 1000 == 0:
                progress.update(bar, completed=file.tell())
                if not console.is_terminal and time.monotonic() > said_at + PLAIN_EVERY_SECONDS:
                    console.out(f"{name}: {file.tell() / size:.0%}")
                    said_at = time.monotonic()
            yield item
