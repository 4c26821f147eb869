"""The arithmetic of ranking, on vectors made for each case."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolcrib.search.index import K1, OTHER_FORM, B, Entry, SearchIndex, Selection
from toolcrib.search.ranking import Ranking
from toolcrib.search.words import Query

SIZE = 384
SCALE = SimpleNamespace(similarity=lambda cosines: cosines, reads=str.isalpha)


def directions(count, seed=0):
    return unit(np.random.default_rng(seed).standard_normal((count, SIZE)))


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def entry(key, vector=None, terms=(), **more):
    return Entry(key, terms, None if vector is None else vector.astype("<f2").tobytes(), **more)


def ranking(entries, vector, terms=("unmatched",)):
    index = SearchIndex(SIZE)
    index.put(entries)
    words = [(term,) for term in terms]
    return Ranking(Selection([(index, index.select())]), Query(words, vector, SCALE))


def test_notes_around_a_match_rise_behind_it_when_they_share_a_topic():
    own = directions(200)
    notes = unit(own + directions(10, seed=1).repeat(20, axis=0))
    # The order of arrival is not the order of writing, as after an update.
    best = list(ranking([entry(n, notes[n]) for n in range(200)][::-1], own[50]).best(5))
    assert best[0] == 50
    assert set(best) == {48, 49, 50, 51, 52}


def test_only_notes_of_the_same_thread_rise():
    own = directions(200)
    notes = unit(own + directions(10, seed=1).repeat(20, axis=0))
    entries = [entry(n, notes[n], thread="ab"[n % 2]) for n in range(200)]
    assert set(ranking(entries, own[50]).best(5)) == {46, 48, 50, 52, 54}


def test_a_long_text_counts_by_its_best_part_until_it_is_reworded():
    notes = directions(6)
    entries = [entry(0, notes[:3]), entry(1, unit(notes[2] + notes[3])), entry(2, notes[4])]
    assert list(ranking(entries, notes[2]).best(1)) == [0]
    index = SearchIndex(SIZE)
    index.put(entries)
    index.put([entry(0, notes[5])])
    assert index.dots(notes[2], parts=True).argmax() == 1


def test_unrelated_notes_in_a_row_do_not_rise():
    notes = directions(200)
    scores = ranking([entry(n, notes[n]) for n in range(200)], notes[50]).best(200)
    assert np.mean([scores[n] for n in (48, 49, 51, 52)]) < scores[50] / 3


def test_a_note_without_a_vector_competes_on_its_words():
    notes = directions(20)
    waiting = [entry(20, terms=["fox"]), entry(21, terms=["hen"])]
    ranked = ranking([entry(n, notes[n]) for n in range(20)] + waiting, notes[3], ["fox"])
    assert not ranked.complete
    assert list(ranked.best(2)) == [20, 3]
    assert 21 not in ranked.best(100)


def test_keywords_outweigh_meaning_for_the_whole_query_or_what_the_model_cannot_read():
    notes = directions(2)
    entries = [entry(0, notes[0]), entry(1, notes[1], ["fox", "pol358"])]
    for terms, first in (["fox", "hen"], 0), (["fox"], 1), (["pol358", "hen"], 1):
        assert list(ranking(entries, notes[0], terms).best(1)) == [first]


def bm25(words, documents):
    """The formula, written plainly."""
    scores = [0.0] * len(documents)
    for term, *others in words:
        uses = [each.count(term) or OTHER_FORM * bool({*others} & {*each}) for each in documents]
        holders = sum(map(bool, uses))
        rarity = np.log(1 + (len(documents) - holders + 0.5) / (holders + 0.5))
        for at in np.flatnonzero(uses):
            length = len(documents[at]) * len(documents) / sum(map(len, documents))
            scores[at] += rarity * uses[at] * (K1 + 1) / (uses[at] + K1 * (1 - B + B * length))
    return scores


WORDS = st.lists(st.sampled_from("wxyz"), max_size=6)
CHANGES = st.lists(st.tuples(st.integers(0, 9), WORDS | st.none()), max_size=5)


@given(st.lists(CHANGES, max_size=6))
def test_after_any_changes_two_indexes_score_as_plain_bm25_does(pages):
    indexes, now = [SearchIndex(SIZE), SearchIndex(SIZE)], {}
    for page in pages:
        now.update(page)
        for half, index in enumerate(indexes):
            index.put([entry(key, None, terms) for key, terms in page if key // 5 == half])
    texts = Selection([(index, index.select()) for index in indexes])
    keys = sorted(key for key in now if now[key] is not None)
    assert texts.keys.tolist() == keys
    scores, words = np.zeros(len(texts)), [("w",), ("x", "y")]
    for match in texts.matches(words):
        scores[match.places] += match.scores
    assert scores.tolist() == pytest.approx(bm25(words, [now[key] for key in keys]))
