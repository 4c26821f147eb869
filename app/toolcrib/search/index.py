"""A worker's copy of what search reads: each text's terms, labels and vector, in flat arrays.

An exact scan of these takes milliseconds at 100,000 texts, and is the same on every database.
Not safe for two threads at once.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toolcrib.search.embeddings.models import Floats, unpack
from toolcrib.search.words import rarity, saturation

Slots = NDArray[np.intp]
_FACTS = np.dtype(
    [("key", "i8"), ("revision", "i8"), ("scope", "i4"), ("length", "i4"), ("embedded", "?")]
)
_GONE = -1


class Entry(NamedTuple):
    key: int
    """Keys are in the order in which the texts were written."""
    revision: int
    scope: str | None
    """None for a text that is gone."""
    terms: Sequence[str]
    labels: Sequence[str]
    """What filters choose by. Each holds ASCII punctuation, so that it is no term."""
    vector: bytes | None


class Match(NamedTuple):
    term: str
    rarity: float
    places: Slots
    """Where among the slots its holders are."""
    credit: NDArray[np.float64]
    """For each holder; times the rarity, its BM25 score."""


class SearchIndex:
    def __init__(self, dimensions: int) -> None:
        self.facts = np.zeros(0, _FACTS)
        self.vectors: Floats = np.zeros((0, dimensions), np.float32)
        self._slots: dict[int, int] = {}
        self._scopes: dict[str, int] = {}
        # Every use of a term or label, as its hash, beside the slot of the text that has it.
        self._hashes = np.zeros(0, np.int32)
        self._owners = np.zeros(0, np.int32)
        self._uses = 0
        self._all_embedded = True

    def put(self, entries: Sequence[Entry]) -> None:
        """Add or replace these texts."""
        known, self._all_embedded = len(self._slots), False
        slots = [self._slots.setdefault(entry.key, len(self._slots)) for entry in entries]
        self.facts = _with_room(self.facts, len(self._slots))
        self.vectors = _with_room(self.vectors, len(self._slots))
        changed = {
            slot: entry
            for slot, entry in zip(slots, entries, strict=True)
            if slot >= known or entry.revision != self.facts["revision"][slot]
        }
        self._forget([slot for slot in changed if slot < known])
        self._learn(changed)
        for slot, (key, revision, scope, terms, _, vector) in zip(slots, entries, strict=True):
            number = _GONE if scope is None else self._scopes.setdefault(scope, len(self._scopes))
            if vector or self.facts["embedded"][slot]:
                self.vectors[slot] = unpack(vector) if vector else 0
            self.facts[slot] = key, revision, number, len(terms), bool(vector)

    def reach(self, scopes: Iterable[str], filters: Iterable[Sequence[str]] = ()) -> Slots:
        """The texts in these scopes that have a label from each filter, oldest first."""
        numbers = [self._scopes[scope] for scope in scopes if scope in self._scopes]
        chosen = np.isin(self.facts["scope"][: len(self._slots)], numbers, kind="sort")
        for labels in filters:
            holders = self._owners[self._uses_of(labels)]
            chosen &= np.bincount(holders, minlength=len(chosen)) > 0
        slots = np.flatnonzero(chosen)
        return slots[np.argsort(self.facts["key"][slots], kind="stable")]

    def unembedded(self, limit: int) -> list[int]:
        """The keys of texts that have no vector. The latest change is likeliest to be asked for."""
        if self._all_embedded:
            return []
        facts = self.facts[: len(self._slots)]
        slots = np.flatnonzero(~facts["embedded"] & (facts["scope"] != _GONE))
        self._all_embedded = not len(slots)
        latest = slots[np.argsort(facts["revision"][slots], kind="stable")[-limit:]]
        return [int(key) for key in facts["key"][latest]]

    def matches(self, slots: Slots, terms: Sequence[str]) -> Iterator[Match]:
        """For each term that one of these texts holds."""
        place_of = np.full(len(self._slots), -1)
        place_of[slots] = np.arange(len(slots))
        uses = self._uses_of(terms)
        hashes, holders = self._hashes[uses], place_of[self._owners[uses]]
        lengths = self.facts["length"][slots]
        average = lengths.sum() / max(len(slots), 1)
        for term, hashed in zip(terms, _hashed(terms), strict=True):
            held = holders[(hashes == hashed) & (holders >= 0)]
            places, times = np.unique(held, return_counts=True)
            if len(places):
                credit = saturation(times, lengths[places] / average)
                yield Match(term, rarity(len(places), len(slots)), places, credit)

    def dots(self, slots: Slots, vector: Floats) -> Floats:
        # Not matmul: BLAS would start a spinning thread on every core.
        few = len(slots) < len(self._slots) / 8
        found: Floats = np.vecdot(self.vectors[slots if few else slice(len(self._slots))], vector)
        return found if few else found[slots]

    def _uses_of(self, words: Sequence[str]) -> Slots:
        return np.flatnonzero(np.isin(self._hashes[: self._uses], _hashed(words), kind="sort"))

    def _forget(self, slots: list[int]) -> None:
        if slots:
            kept = ~np.isin(self._owners[: self._uses], slots, kind="sort")
            left = int(kept.sum())
            for array in (self._hashes, self._owners):
                array[:left] = array[: self._uses][kept]
            self._uses = left

    def _learn(self, entries: dict[int, Entry]) -> None:
        words = [(*entry.terms, *entry.labels) for entry in entries.values()]
        new = slice(self._uses, self._uses + sum(map(len, words)))
        self._hashes = _with_room(self._hashes, new.stop)
        self._owners = _with_room(self._owners, new.stop)
        self._hashes[new] = _hashed(word for each in words for word in each)
        self._owners[new] = np.repeat(list(entries), np.fromiter(map(len, words), np.intp))
        self._uses = new.stop


def _hashed(words: Iterable[str]) -> NDArray[np.int32]:
    return np.fromiter(map(hash, words), np.int64).astype(np.int32)


def _with_room(array: NDArray[Any], rows: int) -> NDArray[Any]:
    """Spare rows cost nothing: the system gives zeroed pages only once they are written."""
    if rows <= len(array):
        return array
    larger = np.zeros((2 * rows, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
