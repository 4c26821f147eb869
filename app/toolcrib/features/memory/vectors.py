"""Memories' vectors. One counts while its model is in use and its memory has the same text."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, and_, bindparam, case, func, select

from toolcrib.db.rows import Rows
from toolcrib.db.tables import memories, vectors

_LIVE = memories.c.deleted_at.is_(None)
_OWN = vectors.c.seq == memories.c.seq
_CURRENT = and_(vectors.c.model == bindparam("model"), vectors.c.digest == memories.c.digest)
_LATEST = select(
    *(select(func.max(each)).scalar_subquery() for each in (memories.c.revision, vectors.c.stamp))
)
_SEARCHABLE = select(
    *memories.c["seq", "revision", "scope", "category", "tags", "terms", "deleted_at"],
    case((_CURRENT, vectors.c.data)).label("vector"),
)


class Position(NamedTuple):
    """How far the changes go. Both numbers commit in order, so a reader misses none."""

    revision: int
    stamp: int


def latest(db: Connection) -> Position:
    return Position(*(number or 0 for number in db.execute(_LATEST).one()))


def changed(db: Connection, model: str, after: Position, until: Position) -> Rows:
    """The memories that changed or got a vector in this span, as they are now."""
    by_revision = _SEARCHABLE.outerjoin(vectors, _OWN).where(
        memories.c.revision > after.revision, memories.c.revision <= until.revision
    )
    by_stamp = _SEARCHABLE.join(vectors, _OWN).where(
        vectors.c.stamp > after.stamp, vectors.c.stamp <= until.stamp
    )
    queries = zip((by_revision, by_stamp), after, until, strict=True)
    return [
        row
        for query, start, end in queries
        if start < end
        for row in db.execute(query, {"model": model})
    ]


def texts(db: Connection, seqs: Collection[int]) -> dict[str, str]:
    """These memories' texts, by digest."""
    query = select(memories.c.digest, memories.c.text).where(memories.c.seq.in_(seqs), _LIVE)
    return {row.digest: row.text for row in db.execute(query)}


def save(db: Connection, model: str, by_digest: Mapping[str, bytes]) -> None:
    """Give each vector to the memories that have its text now: not to one erased meanwhile."""
    query = (
        select(memories.c.seq, memories.c.digest, _CURRENT.label("current"))
        .outerjoin(vectors, _OWN)
        .where(memories.c.digest.in_(by_digest), _LIVE)
    )
    rows = [
        {"seq": row.seq, "model": model, "digest": row.digest, "data": by_digest[row.digest]}
        for row in db.execute(query, {"model": model})
        if not row.current
    ]
    if rows:
        db.execute(vectors.delete().where(vectors.c.seq.in_([row["seq"] for row in rows])))
        db.execute(vectors.insert(), rows)
