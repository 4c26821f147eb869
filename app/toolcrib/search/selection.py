"""The texts that one search reads, from any number of indexes, numbered as one list."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toolcrib.search.index import Floats, SearchIndex, Slots, hashed
from toolcrib.search.words import OTHER_FORM, Forms, rarity, saturation

Places = NDArray[np.intp]
_SAMPLE = 1024


class Match(NamedTuple):
    term: str
    rarity: float
    places: Places
    """The texts that hold it."""
    credit: NDArray[np.float64]
    """For each holder; times the rarity, its BM25 score."""


class Selection:
    """Every statistic comes from these texts alone, so no score tells of any other."""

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
                credit = saturation(times, lengths[places] / average)
                yield Match(forms[0], rarity(len(places), len(self)), places, credit)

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
