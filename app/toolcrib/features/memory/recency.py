"""Facts that change: a later note goes before the best match that it seems to outdate."""

import re

from toolcrib.db.rows import AnyRow
from toolcrib.features.memory.queries import Hits
from toolcrib.search.ranking import Ranking
from toolcrib.search.words import query_terms

CANDIDATES = 10
"""This many results are compared, however few were asked for."""
MOST_CHARS, MOST_TERMS = 400, 7
"""A longer note holds many facts, and is not outdated as a whole."""
TWIN, TWIN_GAP = 0.6, 0.15
"""Near twins are this similar, and their similarities to the query are no further apart."""
RELATED, RELATED_GAP = 0.3, 0.3
"""The same, where the later note says that something changed."""

_PAST = re.compile(
    r"\b(did|was|were|had|ago|before|used to|previous(ly)?|former(ly)?|(19|20)\d\d)\b", re.I
)
_CHANGE = re.compile(
    r"\b(now|new|no longer|any ?more|instead|switched|changed|replaced|migrated|upgraded|renamed"
    r"|moved|rescheduled|postponed|extended|cancell?ed|sold|quit|stopped|went (up|down)"
    r"|raised|lowered|increased|reduced|updated)\b",
    re.I,
)
_WORD = re.compile(r"(?!(?:the|an?|my|our)\b)\b\w[\w'’]*")


def reorder(query: str, hits: Hits, ranking: Ranking) -> Hits:
    """Put changed facts first, unless the past is asked for. The scores keep their order."""
    rows = [row for row, _ in hits]
    if not rows or _PAST.search(query) or not _is_one_fact(best := rows[0]):
        return hits
    matched = set(query_terms(query)).intersection(query_terms(best.text))

    def outdates(row: AnyRow) -> bool:
        matches_too = matched.issubset(query_terms(row.text))
        by_words = word_overlap(row.text, best.text) if matches_too else 0
        near, gap = ranking.compare(row.seq, best.seq) or (by_words, 0)
        if tells_of_change(row.text, best.text):
            return near >= RELATED and gap <= RELATED_GAP
        return matches_too and near >= TWIN and gap <= TWIN_GAP

    later = (row for row in rows[:CANDIDATES] if _written(row) > _written(best))
    first = sorted(filter(outdates, filter(_is_one_fact, later)), key=_written, reverse=True)
    rows = first + [row for row in rows if row not in first]
    return [(row, score) for row, (_, score) in zip(rows, hits, strict=True)]


def may_outdate(text: str) -> bool:
    """Whether a note is short, and has an English word of change."""
    return _is_brief(text) and _CHANGE.search(text) is not None


def tells_of_change(new: str, old: str) -> bool:
    """Whether the new note says that something changed, and its subject is in the old one."""
    subject = _WORD.findall(new.lower())[:1] if may_outdate(new) else []
    return _is_brief(old) and any(word in subject for word in _WORD.findall(old.lower()))


def word_overlap(one: str, other: str) -> float:
    """The Dice coefficient of two texts' terms."""
    first, second = set(query_terms(one)), set(query_terms(other))
    return 2 * len(first & second) / (len(first) + len(second) or 1)


def _is_one_fact(memory: AnyRow) -> bool:
    return memory.folder is None and _is_brief(memory.text)


def _is_brief(text: str) -> bool:
    return len(text) <= MOST_CHARS and len(query_terms(text)) <= MOST_TERMS


def _written(memory: AnyRow) -> tuple[int, int]:
    return memory.updated_at or memory.created_at, memory.seq
