"""An in-memory index of some texts: each one's terms, labels and vectors, in flat arrays.

An exact scan of these takes milliseconds at 100,000 texts, and is the same on every database.
Not safe for two threads at once.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toolcrib.search.words import Forms, length

Floats = NDArray[np.float32]
Slots = NDArray[np.intp]
"""Positions in one index."""
Places = NDArray[np.intp]
"""Positions in a `Selection`."""

# BM25's parameters. Gentler than the textbook's 1.2 and 0.75: a longer note is seldom wordier.
K1, B = 0.9, 0.4
OTHER_FORM = 0.5
"""A match on another language's stem counts as this many uses of the word."""
_SAMPLE = 1024

FACTS = np.dtype(
    [
        *((name, "i8") for name in ("key", "written_at", "expires_at", "thread", "wording")),
        ("length", "i4"),
        *((name, "?") for name in ("live", "embedded")),
    ]
)
_NEVER = np.iinfo(np.int64).max
_BYTES_AN_INDEX, _BYTES_A_KEY = 3000, 120
"""What Python's own objects take, beside the arrays."""


class Entry(NamedTuple):
    key: int
    """Keys are in the order in which the texts were first written."""
    terms: Sequence[str] | None
    """None for a text that is gone."""
    vectors: bytes | None = None
    """As `Encoder.stored` gives them: the whole text's, then those of a long text's parts."""
    labels: Sequence[str] = ()
    """What filters choose by. Each holds ASCII punctuation, so that it is no term."""
    written_at: int = 0
    expires_at: int | None = None
    thread: str | None = None
    """Only texts of one thread are each other's context."""


class _Ragged:
    """Any number of values for each slot: one array of values, beside one of their slots."""

    def __init__(self, empty: NDArray[Any]) -> None:
        self._values, self._slots, self._count = empty, np.zeros(0, np.int32), 0

    @property
    def values(self) -> NDArray[Any]:
        return self._values[: self._count]

    @property
    def slots(self) -> NDArray[np.int32]:
        return self._slots[: self._count]

    @property
    def nbytes(self) -> int:
        return self._values.nbytes + self._slots.nbytes

    def add(self, values: NDArray[Any], slots: NDArray[Any] | int) -> None:
        new = slice(self._count, self._count + len(values))
        self._values = _with_room(self._values, new.stop)
        self._slots = _with_room(self._slots, new.stop)
        self._values[new], self._slots[new], self._count = values, slots, new.stop

    def remove(self, slots: list[int]) -> None:
        if slots and not (kept := ~np.isin(self.slots, slots, kind="sort")).all():
            values, owners, self._count = self.values[kept], self.slots[kept], 0
            self.add(values, owners)


class SearchIndex:
    def __init__(self, dimensions: int) -> None:
        self.facts = np.zeros(0, FACTS)
        self.vectors: Floats = np.zeros((0, dimensions), np.float32)
        self._slots: dict[int, int] = {}
        self._words = _Ragged(np.zeros(0, np.int32))  # the hash of each use of a term or label
        self._parts = _Ragged(self.vectors)

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def nbytes(self) -> int:
        arrays = self.facts, self.vectors, self._words, self._parts
        return _BYTES_AN_INDEX + _BYTES_A_KEY * len(self) + sum(each.nbytes for each in arrays)

    def put(self, entries: Sequence[Entry]) -> None:
        """Add or replace these texts."""
        known = len(self)
        by_slot = {self._slots.setdefault(entry.key, len(self)): entry for entry in entries}
        self.facts = _with_room(self.facts, len(self))
        self.vectors = _with_room(self.vectors, len(self))
        self._parts.remove([slot for slot in by_slot if self.facts["embedded"][slot]])
        reworded = {}
        for slot, entry in by_slot.items():
            words = (*(entry.terms or ()), *entry.labels)
            if slot >= known or hash(words) != self.facts["wording"][slot]:
                reworded[slot] = words
            self._put(slot, entry, hash(words))
        self._words.remove([slot for slot in reworded if slot < known])
        counts = np.fromiter(map(len, reworded.values()), np.intp)
        hashes = hashed(word for words in reworded.values() for word in words)
        self._words.add(hashes, np.repeat(list(reworded), counts))

    def select(
        self,
        labels: Iterable[Sequence[str]] = (),
        since: int | None = None,
        until: int | None = None,
        now: int = 0,
    ) -> Slots:
        """The live texts of this span that have a label from each list, oldest first."""
        facts = self.facts[: len(self)]
        chosen = facts["live"] & (facts["expires_at"] > now)
        if since is not None:
            chosen &= facts["written_at"] >= since
        if until is not None:
            chosen &= facts["written_at"] <= until
        for any_of in labels:
            chosen &= np.bincount(self.uses(any_of)[1], minlength=len(chosen)) > 0
        slots = np.flatnonzero(chosen)
        return slots[np.argsort(facts["key"][slots], kind="stable")]

    def uses(self, words: Iterable[str]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """Each use of these terms or labels: its hash, and the slot of the text that has it."""
        found = np.flatnonzero(np.isin(self._words.values, hashed(words), kind="sort"))
        return self._words.values[found], self._words.slots[found]

    def dots(self, vector: Floats, *, parts: bool) -> Floats:
        """Each slot's dot product with the vector. With `parts`, that of its best part counts."""
        # Not matmul: BLAS would start a spinning thread on every core.
        found: Floats = np.vecdot(self.vectors[: len(self)], vector)
        if parts and len(self._parts.slots):
            np.maximum.at(found, self._parts.slots, np.vecdot(self._parts.values, vector))
        return found

    def _put(self, slot: int, entry: Entry, wording: int) -> None:
        if entry.vectors:
            rows = unpack(entry.vectors, self.vectors.shape[1])
            self.vectors[slot] = rows[0]
            if len(rows) > 1:
                self._parts.add(rows[1:], slot)
        else:
            self.vectors[slot] = 0
        self.facts[slot] = (
            entry.key,
            entry.written_at,
            _NEVER if entry.expires_at is None else entry.expires_at,
            hash(entry.thread or ""),
            wording,
            length(entry.terms or ()),
            entry.terms is not None,
            bool(entry.vectors),
        )


class Match(NamedTuple):
    term: str
    rarity: float
    places: Places
    """The texts that hold it."""
    scores: NDArray[np.float64]
    """The BM25 score of each of those."""


class Selection:
    """The texts that one search reads, from any number of indexes, numbered as one list.

    Every statistic comes from these texts alone, so no score tells of any other.
    """

    def __init__(self, parts: Sequence[tuple[SearchIndex, Slots]]) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *(len(slots) for _, slots in parts)])
        self.keys = self.column("key")
        self.embedded = self.column("embedded")

    def __len__(self) -> int:
        return len(self.keys)

    def column(self, name: str) -> NDArray[Any]:
        return np.concatenate([index.facts[name][slots] for index, slots in self._parts])

    def matches(self, words: Sequence[Forms]) -> Iterator[Match]:
        """For each word that one of these texts holds, in any of its forms."""
        all_forms = [form for forms in words for form in forms]
        uses = []
        for (index, slots), start in zip(self._parts, self._starts, strict=False):
            place_of = np.full(len(index), -1)
            place_of[slots] = start + np.arange(len(slots))
            found, owners = index.uses(all_forms)
            uses.append((found, place_of[owners]))
        hashes, holders = map(np.concatenate, zip(*uses, strict=True))
        lengths = self.column("length")
        average = lengths.sum() / max(len(self), 1)
        for forms in words:
            own = hashed(forms)
            held = np.flatnonzero((hashes[:, None] == own).any(axis=1) & (holders >= 0))
            if len(held):
                places, holder = np.unique(holders[held], return_inverse=True)
                times = np.maximum(np.bincount(holder, hashes[held] == own[0]), OTHER_FORM)
                rarity = math.log(1 + (len(self) - len(places) + 0.5) / (len(places) + 0.5))
                damping = K1 * (1 - B + B * lengths[places] / average)
                yield Match(forms[0], rarity, places, rarity * times * (K1 + 1) / (times + damping))

    def dots(self, vector: Floats, *, parts: bool) -> Floats:
        return np.concatenate([ix.dots(vector, parts=parts)[slots] for ix, slots in self._parts])

    def vectors(self, places: Places) -> Floats:
        """`places` must be in rising order."""
        pieces = np.split(places, np.searchsorted(places, self._starts[1:-1]))
        found = zip(self._parts, self._starts, pieces, strict=False)
        return np.concatenate([ix.vectors[slots[at - start]] for (ix, slots), start, at in found])

    def centre(self, places: Places) -> Floats:
        """The mean vector of these texts, or of a sample of many."""
        centre: Floats = self.vectors(places[:: len(places) // _SAMPLE + 1]).mean(axis=0)
        return centre

    @cached_property
    def origins(self) -> Places:
        """Which of the indexes each text is from."""
        return np.repeat(np.arange(len(self._parts)), np.diff(self._starts))


def unpack(data: bytes, dimensions: int) -> Floats:
    return np.frombuffer(data, "<f2").astype(np.float32).reshape(-1, dimensions)


def hashed(words: Iterable[str]) -> NDArray[np.int32]:
    return np.fromiter(map(hash, words), np.int64).astype(np.int32)


def _with_room(array: NDArray[Any], rows: int) -> NDArray[Any]:
    if rows <= len(array):
        return array
    larger = np.zeros((max(rows, len(array) * 5 // 4), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
