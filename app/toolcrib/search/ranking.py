"""How keywords, meaning and context become one score. docs/memory.md gives the reasons."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from toolcrib.search.embeddings.models import Encoder, Floats, unpack
from toolcrib.search.index import SearchIndex, Slots

Scores = NDArray[np.float64]

KEYWORD_SHARE = 0.25
LITERAL_SHARE = 0.8
"""The keywords' share in a query made of what the model cannot read, such as POL-358."""
WHOLE_QUERY = 0.8
FIRST_PASS_SHARE = 0.3
CENTRING = 0.5
LEAST_SPREAD = 0.3
CONTEXT_LIFT = 0.5
CONTEXT_REACH = 2
COHERENT = 0.1
"""Neighbours this much more alike than chance are about one thing."""
_SEEDS, _WINDOW, _SAMPLE = 30, 5, 1024


@dataclass(frozen=True)
class Query:
    text: str
    terms: Sequence[str]
    vector: Floats
    encoder: Encoder


class Ranking:
    """One query's scores, from 0 to 1, for the texts in `slots`."""

    def __init__(self, index: SearchIndex, slots: Slots, query: Query) -> None:
        self._index, self._slots = index, slots
        self._keys = index.facts["key"][slots]
        keyword, whole, self._literal = _keyword(index, slots, query)
        embedded = index.facts["embedded"][slots]
        self.complete = bool(embedded.all())
        self.revised = False
        # A text that waits for its vector competes on its words alone.
        meaning = keyword.copy()
        if embedded.any():
            meaning[embedded] = _meaning(index, slots[embedded], query)
        # The model can miss one word of a long text, but the whole query there is no accident.
        meaning = np.maximum(meaning, WHOLE_QUERY * keyword * whole)
        # A query of punctuation alone means nothing, so it finds nothing.
        self._eligible = (embedded & bool(query.terms)) | (keyword > 0)
        self._scores = self._mix(keyword, meaning, KEYWORD_SHARE)
        _lift_neighbours(index, slots, self._scores)

    def best(self, limit: int) -> dict[int, float]:
        """Scores by key, best first."""
        places = np.flatnonzero(self._eligible)
        places = places[_best(self._scores[places], limit)]
        return dict(zip(self._keys[places].tolist(), self._scores[places].tolist(), strict=True))

    def revise(self, verdicts: Mapping[int, float]) -> None:
        """Reorder the best texts among themselves, by a reranker's scores for their keys."""
        places = np.searchsorted(self._keys, list(verdicts))
        first, second = self._scores[places], np.array(list(verdicts.values()))
        mixed = self._mix(_stretched(first), _stretched(second), FIRST_PASS_SHARE)
        self._scores[places] = first.min() + np.ptp(first) * mixed
        _lift_neighbours(self._index, self._slots, self._scores)
        self.revised = True

    def _mix(self, plain: Scores, modelled: Scores, share: float) -> Scores:
        """A model has less say, the less of the query it can read."""
        share += (LITERAL_SHARE - share) * self._literal
        return share * plain + (1 - share) * modelled


def nearest(
    index: SearchIndex, slots: Slots, vector: bytes, encoder: Encoder, limit: int
) -> dict[int, float]:
    """The keys of the texts most like a stored vector, each with its similarity."""
    scores = encoder.similarity(index.dots(slots, unpack(vector))).astype(np.float64).clip(0, 1)
    return {int(index.facts["key"][slots[at]]): float(scores[at]) for at in _best(scores, limit)}


def _keyword(
    index: SearchIndex, slots: Slots, query: Query
) -> tuple[Scores, NDArray[np.bool], float]:
    """BM25 scaled to the best, which texts hold every term, and how much the model cannot read."""
    scores, held = np.zeros(len(slots)), np.zeros(len(slots), np.int16)
    matched = literal = 0.0
    for term, rarity, places, credit in index.matches(slots, query.terms):
        scores[places] += rarity * credit
        held[places] += 1
        matched += rarity
        literal += 0 if query.encoder.reads(term) else rarity
    whole = held == len(query.terms)
    return (scores / scores.max(), whole, literal / matched) if matched else (scores, whole, 0)


def _meaning(index: SearchIndex, slots: Slots, query: Query) -> Floats:
    # What all the texts have in common tells none apart, and favours the bland ones.
    dots = index.dots(slots, query.vector - CENTRING * _centre(index, slots))
    near = query.encoder.similarity(dots)
    # Among a few texts, a slight lead must not be stretched into the whole scale.
    scaled: Floats = 1 - (near.max() - near) / max(np.ptp(near), LEAST_SPREAD)
    return scaled


def _lift_neighbours(index: SearchIndex, slots: Slots, scores: Scores) -> None:
    """Raise what was written around a good match, where those texts are about one thing.

    "Yes, on Friday" answers the note before it, and shares no word with the query. A lifted text
    stays below the one that lifts it, and unrelated notes in a row lift nothing.
    """
    before, seeds = scores.copy(), _best(scores, _SEEDS)
    scopes = np.where(index.facts["embedded"][slots], index.facts["scope"][slots], -1)
    for scope in set(scopes[seeds].tolist()) - {-1}:
        places = np.flatnonzero(scopes == scope)
        centre = _centre(index, slots[places])
        for at in np.searchsorted(places, seeds[scopes[seeds] == scope]):
            window = index.vectors[slots[_around(places, at, _WINDOW)]] - centre
            lift = CONTEXT_LIFT * np.clip(_coherence(window) / COHERENT, 0, 1)
            near = _around(places, at, CONTEXT_REACH)
            lifted = before[near] + lift * (before[places[at]] - before[near])
            scores[near] = np.maximum(scores[near], lifted)


def _coherence(vectors: Floats) -> float:
    """The mean cosine between each vector and the next few."""
    vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
    pairs = [np.vecdot(vectors[gap:], vectors[:-gap]) for gap in range(1, CONTEXT_REACH + 1)]
    return float(np.concatenate(pairs).mean()) if len(vectors) > 1 else 0


def _centre(index: SearchIndex, slots: Slots) -> Floats:
    centre: Floats = index.vectors[slots[:: len(slots) // _SAMPLE + 1]].mean(axis=0)
    return centre


def _stretched(scores: Scores) -> Scores:
    stretched: Scores = (scores - scores.min()) / (np.ptp(scores) or 1)
    return stretched


def _around(places: Slots, at: int, reach: int) -> Slots:
    return places[max(at - reach, 0) : at + reach + 1]


def _best(scores: Scores, limit: int) -> Slots:
    """The places of the highest scores, in order. Of equals, the newer comes first."""
    least = np.partition(scores, -limit)[-limit] if len(scores) > limit else -np.inf
    places = np.flatnonzero(scores >= least)[::-1]
    return places[np.argsort(-scores[places], kind="stable")[:limit]]
