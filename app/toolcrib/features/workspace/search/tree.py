"""One search through a folder's text files."""

import os
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import groupby, islice
from typing import Any, TextIO

from toolcrib.documents.kinds import DOCUMENT_SUFFIXES
from toolcrib.features.workspace.patterns import glob
from toolcrib.features.workspace.search.lines import LineFinder, add_context
from toolcrib.features.workspace.text import open_text
from toolcrib.features.workspace.walk import is_open, regular_files
from toolcrib.sandbox.grants import Grants
from toolcrib.sandbox.pinned import PinnedPath, pinned

# So many files are read in less time than ripgrep takes to start.
FEW_FILES = 150
BATCH_FILES = 2500
BATCH_CHARS = 200_000

Narrow = Callable[[list[str]], Future[list[str]]]


class TreeSearch:
    """Its methods block, and raise TimeoutError at the deadline. What was found by then stays."""

    def __init__(self, pattern: str, limit: int, context: int, deadline: float) -> None:
        self.finder = LineFinder(pattern, deadline)
        self.matches: list[tuple[str, dict[str, Any]]] = []
        """Each with its file's real path. One more than the limit, if there are more."""
        self.documents: list[str] = []
        """The PDF and Office files that were met, and not looked into."""
        self._limit = limit
        self._context = context
        self._deadline = deadline
        self._spent: dict[str, float] = {}
        self._place, self._since = "", time.monotonic()

    @property
    def is_full(self) -> bool:
        return len(self.matches) > self._limit

    def in_text(self, path: str, text: TextIO) -> None:
        first = len(self.matches)
        for match in islice(self.finder.matches(text), self._limit + 1 - first):
            self.matches.append((path, match))
        if self._context and len(self.matches) > first:
            text.seek(0)
            add_context([match for _, match in self.matches[first:]], text, self._context)

    def in_file(self, path: str, entry: PinnedPath) -> None:
        if path.lower().endswith(DOCUMENT_SUFFIXES):
            self.documents.append(path)
            return
        with entry.open() as file:
            self.in_text(path, open_text(file))

    def in_folder(self, top: str, only: str, grants: Grants, narrow: Narrow | None) -> None:
        """`narrow` drops the files that cannot match, while the walk goes on."""
        names = self._names(top, only, grants)
        ahead: deque[tuple[str, Future[list[str]]]] = deque()
        self._in_files(top, list(islice(names, FEW_FILES)), grants)
        while not self.is_full:
            batch = _take(names, BATCH_FILES if narrow else FEW_FILES)
            if narrow and batch and (ahead or len(batch) > FEW_FILES):
                ahead.append((batch[len(batch) // 2], narrow(batch)))
            elif batch:
                self._in_files(top, batch, grants)
            elif not ahead:
                return
            if ahead and (not batch or len(ahead) > 2 or ahead[0][1].done()):
                middle, narrowed = ahead.popleft()
                self.now_at(os.path.dirname(middle))
                self._in_files(top, narrowed.result(self._deadline - time.monotonic()), grants)

    def slowest(self) -> str:
        """The deepest folder or file, relative to the top, that took most of the time."""
        spent, below = dict(self._spent), defaultdict[str, float](float)
        spent[self._place] = spent.get(self._place, 0) + time.monotonic() - self._since
        for place, seconds in spent.items():
            while place:
                below[place] += seconds
                place = place.rpartition("/")[0]
        half = sum(spent.values()) / 2
        most = [place for place in below if below[place] > half]
        return max(most, key=len, default="") or max(below, key=below.__getitem__, default="")

    def now_at(self, place: str) -> None:
        now = time.monotonic()
        self._spent[self._place] = self._spent.get(self._place, 0) + now - self._since
        self._place, self._since = place, now
        if now > self._deadline:
            raise TimeoutError

    def _names(self, top: str, only: str, grants: Grants) -> Iterator[str]:
        wanted, only = not only.startswith("!"), only.removeprefix("!")
        source = only.removeprefix("./") if "/" in only else f"**/{only}"
        chosen = glob(source, self._deadline) if only else None
        for name in regular_files(top, grants, self._deadline):
            if (folder := name.rpartition("/")[0]) != self._place:
                self.now_at(folder)
            if (chosen is None or chosen.matches(name)) != wanted:
                continue
            if not name.lower().endswith(DOCUMENT_SUFFIXES):
                yield name
            elif is_open(path := os.path.join(top, name), grants):
                self.documents.append(path)

    def _in_files(self, top: str, names: list[str], grants: Grants) -> None:
        for folder, neighbours in groupby(names, lambda name: name.rpartition("/")[0]):
            with _passed_over(), pinned(os.path.join(top, folder, "any")) as held:
                for name in neighbours:
                    self.now_at(name)
                    if self.is_full:
                        return
                    if is_open(path := os.path.join(top, name), grants):
                        with _passed_over():
                            self.in_file(path, held.beside(name.rpartition("/")[2]))


@contextmanager
def _passed_over() -> Iterator[None]:
    """Skip a binary, or a file that may not be read or has become a link."""
    try:
        yield
    except TimeoutError:
        raise
    except (OSError, UnicodeError):
        pass


def _take(names: Iterator[str], most: int) -> list[str]:
    """As many as fit on a command line."""
    batch, size = [], 0
    for name in islice(names, most):
        batch.append(name)
        if (size := size + len(name)) > BATCH_CHARS:
            break
    return batch
