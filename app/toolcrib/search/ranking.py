"""How keywords, meaning and context become one score. docs/memory.md gives the reasons."""

import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from toolcrib.search.index import Entry, Floats, Places, SearchIndex, Selection, unpack
from toolcrib.search.words import Query, index_terms

if TYPE_CHECKING:
    from toolcrib.search.embeddings.models import Encoder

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
_SEEDS, _WINDOW = 30, 5


class Ranking:
    """One query's scores, from 0 to 1, for the selected texts."""

    def __init__(self, texts: Selection, query: Query) -> None:
        self._texts, self._query = texts, query
        keyword, whole, self._literal = _keyword(texts, query)
        self.complete = bool(texts.embedded.all())
        self.revised = False
        # A text that waits for its vector competes on its words alone.
        meaning = keyword.copy()
        if query.encoder and len(embedded := np.flatnonzero(texts.embedded)):
            meaning[embedded] = _meaning(texts, embedded, query, query.encoder)
        # The model can miss one word of a long text, but the whole query there is no accident.
        meaning = np.maximum(meaning, WHOLE_QUERY * keyword * whole)
        # A query of punctuation alone means nothing, so it finds nothing.
        self._eligible = (texts.embedded & bool(query.words)) | (keyword > 0)
        self._scores = self._mix(keyword, meaning, KEYWORD_SHARE)
        if query.in_context:
            _lift_neighbours(texts, self._scores)

    def best(self, limit: int, *, latest_first: bool = True) -> dict[int, float]:
        """Scores by key, best first. `latest_first` says how equal scores are ordered."""
        places = np.flatnonzero(self._eligible)[:: 1 if latest_first else -1]
        places = places[_best(self._scores[places], limit)]
        keys = self._texts.keys[places].tolist()
        return dict(zip(keys, self._scores[places].tolist(), strict=True))

    def compare(self, key: int, other: int) -> tuple[float, float] | None:
        """Two texts' similarity, and the gap between theirs to the query. None without vectors."""
        places = np.flatnonzero((self._texts.keys == key) | (self._texts.keys == other))
        if not (self._query.encoder and self._texts.embedded[places].all()):
            return None
        one, two = vectors = self._texts.vectors(places)
        similarity = self._query.encoder.similarity
        gap = np.ptp(similarity(np.vecdot(vectors, self._query.vector)))
        return float(similarity(np.vecdot(one, two))), float(gap)

    def revise(self, reranked: Mapping[int, float]) -> None:
        """Reorder the best texts among themselves, by a reranker's scores for their keys."""
        places = np.flatnonzero(np.isin(self._texts.keys, list(reranked)))
        first = self._scores[places]
        second = np.array([reranked[key] for key in self._texts.keys[places].tolist()])
        mixed = self._mix(_normalised(first), _normalised(second), FIRST_PASS_SHARE)
        self._scores[places] = first.min() + np.ptp(first) * mixed
        if self._query.in_context:
            _lift_neighbours(self._texts, self._scores)
        self.revised = True

    def _mix(self, plain: Scores, modelled: Scores, share: float) -> Scores:
        """Blend two scores. The less of the query a model can read, the less its score weighs."""
        share += (LITERAL_SHARE - share) * self._literal
        return share * plain + (1 - share) * modelled


class Corpus:
    """The index of one fixed list of texts. A text's key is its position."""

    def __init__(self, texts: Sequence[str], dimensions: int) -> None:
        self.texts = texts
        self.vectors: list[bytes] = []
        """Those of the first texts. Whoever embeds them appends the rest."""
        self._index = SearchIndex(dimensions)
        self._embedded = 0
        self._lock = threading.Lock()

    def rank(self, query: Query) -> Ranking:
        """Each text is indexed at the first search, and again once its vector is ready."""
        with self._lock:
            new = dict(enumerate(self.vectors[self._embedded :], self._embedded))
            due = new if len(self._index) else range(len(self.texts))
            self._index.put([Entry(n, index_terms(self.texts[n]), new.get(n)) for n in due])
            self._embedded += len(new)
            return Ranking(Selection([(self._index, self._index.select())]), query)


def sharing_terms(texts: Selection, terms: Sequence[str], least: float, limit: int) -> list[int]:
    """The keys of the texts that hold the most of these terms, and at least `least` of them."""
    held = np.zeros(len(texts))
    for match in texts.matches([(term,) for term in terms]):
        held[match.places] += 1
    return [int(texts.keys[at]) for at in _best(held, limit) if held[at] >= max(least, 1)]


def nearest(texts: Selection, stored: bytes, encoder: "Encoder", limit: int) -> dict[int, float]:
    """The keys of the texts most like a stored one, each with its similarity."""
    embedded = np.flatnonzero(texts.embedded)
    dots = texts.dots(unpack(stored, encoder.size)[0], parts=False)[embedded]
    scores = encoder.similarity(dots).astype(np.float64).clip(0, 1)
    return {int(texts.keys[embedded[at]]): float(scores[at]) for at in _best(scores, limit)}


def _keyword(texts: Selection, query: Query) -> tuple[Scores, NDArray[np.bool], float]:
    """BM25 scaled to the best, which texts hold every word, and how much the model cannot read."""
    scores, held = np.zeros(len(texts)), np.zeros(len(texts), np.int16)
    matched = literal = 0.0
    for term, rarity, places, bm25 in texts.matches(query.words):
        scores[places] += bm25
        held[places] += 1
        matched += rarity
        literal += rarity if query.encoder and not query.encoder.reads(term) else 0
    whole = held == len(query.words)
    return (scores / scores.max(), whole, literal / matched) if matched else (scores, whole, 0)


def _meaning(texts: Selection, embedded: Places, query: Query, encoder: "Encoder") -> Floats:
    # Subtract the mean vector: what all texts share distinguishes none, and favours bland ones.
    centre = CENTRING * texts.centre(embedded) if query.in_context else 0
    dots = texts.dots(query.vector - centre, parts=True)
    near = encoder.similarity(dots[embedded])
    # Among a few texts, a slight lead must not be stretched into the whole scale.
    scaled: Floats = 1 - (near.max() - near) / np.maximum(np.ptp(near), LEAST_SPREAD)
    return scaled


def _lift_neighbours(texts: Selection, scores: Scores) -> None:
    """Raise what was written around a good match in its thread, if those are about one thing.

    "Yes, on Friday" answers the note before it, and shares no word with the query. A lifted text
    stays below the one that lifts it, and unrelated notes in a row lift nothing.
    """
    before, seeds, threads = scores.copy(), _best(scores, _SEEDS), texts.column("thread")
    seeds = seeds[texts.embedded[seeds]]
    for origin in set(texts.origins[seeds].tolist()):
        in_scope = np.flatnonzero(texts.embedded & (texts.origins == origin))
        centre, own_seeds = texts.centre(in_scope), seeds[texts.origins[seeds] == origin]
        for thread in set(threads[own_seeds].tolist()):
            places = in_scope[threads[in_scope] == thread]
            for at in np.searchsorted(places, own_seeds[threads[own_seeds] == thread]):
                window = texts.vectors(_around(places, at, _WINDOW)) - centre
                lift = CONTEXT_LIFT * np.clip(_coherence(window) / COHERENT, 0, 1)
                near = _around(places, at, CONTEXT_REACH)
                lifted = before[near] + lift * (before[places[at]] - before[near])
                scores[near] = np.maximum(scores[near], lifted)


def _coherence(vectors: Floats) -> float:
    """The mean cosine between each vector and the next few."""
    units = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
    pairs = [np.vecdot(units[gap:], units[:-gap]) for gap in range(1, CONTEXT_REACH + 1)]
    return float(np.concatenate(pairs).mean()) if len(vectors) > 1 else 0


def _normalised(scores: Scores) -> Scores:
    scaled: Scores = (scores - scores.min()) / (np.ptp(scores) or 1)
    return scaled


def _around(places: Places, at: int, reach: int) -> Places:
    return places[max(at - reach, 0) : at + reach + 1]


def _best(scores: Scores, limit: int) -> Places:
    """The places of the highest scores, in order. Of equals, the later comes first."""
    least = np.partition(scores, -limit)[-limit] if len(scores) > limit else -np.inf
    places = np.flatnonzero(scores >= least)[::-1]
    return places[np.argsort(-scores[places], kind="stable")[:limit]]
