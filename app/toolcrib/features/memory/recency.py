"""Of two results about one thing, the later comes first, unless the past is asked for."""

import re
from collections.abc import Callable

from toolcrib.db.rows import AnyRow
from toolcrib.features.memory.queries import Hits
from toolcrib.features.memory.statements import CLOSE, Statement
from toolcrib.search.words import query_terms

CANDIDATES = 40
"""This many results are compared, however few were asked for."""
_LEADERS = 3
_EARLIER = re.compile(r"\b(used? to|previous(ly)?|former(ly)?|original(ly)?|old|before\W*$)", re.I)
_PAST = re.compile(r"\b(did|was|were|had|ago|before|(19|20)\d\d)\b", re.I)
_AS_NEAR = 0.1

Compare = Callable[[int, int], tuple[float, float]]
"""`Ranking.compare`, where there is a model."""


def reorder(query: str, hits: Hits, compare: Compare | None = None) -> Hits:
    """Move changed facts before those that they outdate. The scores keep their falling order."""
    wants_earlier = bool(_EARLIER.search(query)) and "how old" not in query.lower()
    if _PAST.search(query) and not wants_earlier:
        return hits
    rows = [row for row, _ in hits]
    said = {row.seq: Statement(row.text) for row in rows[:CANDIDATES] if row.folder is None}
    asked = set(query_terms(query))
    rows.sort(key=lambda row: not (row.seq in said and said[row.seq].answers(asked)))

    def goes_before(other: AnyRow, leader: AnyRow) -> bool:
        if other.seq not in said or (_written(other) < _written(leader)) != wants_earlier:
            return False
        lacking = asked.intersection(said[leader.seq].terms).difference(said[other.seq].terms)
        if lacking & said[leader.seq].names:  # it was asked for by name
            return False
        old, new = (said[row.seq] for row in sorted((other, leader), key=_written))
        near, gap = compare(other.seq, leader.seq) if compare and new.tells_of_change else (0, 0)
        is_close = near >= CLOSE and gap <= _AS_NEAR
        return new.outdates(old, close=is_close) or (not lacking and new.restates(old))

    for leader in [row for row in rows[:_LEADERS] if row.seq in said]:
        at = rows.index(leader)
        moved = [row for row in rows[at + 1 : CANDIDATES] if goes_before(row, leader)]
        moved = sorted(moved, key=_written, reverse=True)[:_LEADERS]
        rows[at:] = [*moved, *(row for row in rows[at:] if row not in moved)]
    return [(row, score) for row, (_, score) in zip(rows, hits, strict=True)]


def _written(memory: AnyRow) -> tuple[int, int]:
    return memory.updated_at or memory.created_at, memory.seq
