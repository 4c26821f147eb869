"""Memories' vectors. One is valid while its model is in use and its text is unchanged."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, and_, bindparam, case, func, select

from toolcrib.db.rows import Rows
from toolcrib.db.tables import memories, memory_scopes, vectors
from toolcrib.features.memory import store
from toolcrib.features.memory.queries import WRITTEN_AT

_OWN = vectors.c.seq == memories.c.seq
_CURRENT = and_(vectors.c.model == bindparam("model"), vectors.c.digest == memories.c.digest)
_IS_INDEXED = memories.c.embedded_by != store.UNINDEXED
_MODELS = select(
    *(
        select(end(memories.c.embedded_by)).where(_IS_INDEXED).scalar_subquery()
        for end in (func.min, func.max)
    )
)
_STATES = select(
    *memory_scopes.c["scope_key", "epoch"],
    select(func.coalesce(func.max(memories.c.revision), 0))
    .where(memories.c.scope_key == memory_scopes.c.scope_key)
    .scalar_subquery(),
).where(memory_scopes.c.scope_key.in_(bindparam("keys", expanding=True)))
_CHANGES = (
    select(
        *memories.c["seq", "revision", "category", "tags", "terms", "thread"],
        *memories.c["deleted_at", "expires_at"],
        WRITTEN_AT.label("written_at"),
        case((_CURRENT, vectors.c.data)).label("vectors"),
    )
    .outerjoin(vectors, _OWN)
    .where(memories.c.scope_key == bindparam("key"), memories.c.revision > bindparam("after"))
    .order_by(memories.c.revision)
    .limit(bindparam("limit"))
)


class State(NamedTuple):
    """How far a scope's changes go."""

    epoch: str
    """Changes when rows leave the scope, which no revision can tell."""
    revision: int


class Vector(NamedTuple):
    digest: str
    """Of the text that was embedded."""
    data: bytes | None
    """None if the stored vector still fits."""


def states(db: Connection, keys: Collection[str]) -> dict[str, State]:
    """Each scope's state, by key. A scope that never had a memory is left out."""
    rows = db.execute(_STATES, {"keys": list(keys)})
    return {key: State(*state) for key, *state in rows}


def changes(db: Connection, scope_key: str, model: str, after: int, limit: int) -> Rows:
    """The scope's next memories that changed or got a vector, as they are now."""
    values = {"key": scope_key, "model": model, "after": after, "limit": limit}
    return db.execute(_CHANGES, values).all()


def models_in_use(db: Connection) -> list[str]:
    """The first and last of the models that memories were embedded by. "" stands for none yet."""
    return [model for model in db.execute(_MODELS).one() if model is not None]


def waiting(db: Connection, embedded_by: str, model: str, limit: int) -> Rows:
    """Memories to embed by `model`. The latest change is likeliest to be asked for."""
    query = (
        select(*memories.c["id", "digest", "text"], _CURRENT.label("current"))
        .outerjoin(vectors, _OWN)
        .where(memories.c.embedded_by == embedded_by)
        .order_by(memories.c.revision.desc())
    )
    return db.execute(query.limit(limit), {"model": model}).all()


def save(db: Connection, model: str, by_id: Mapping[str, Vector]) -> None:
    """Give each memory its vector, unless it was reworded or deleted meanwhile."""
    query = select(*memories.c["seq", "id", "digest", "embedded_by"])
    named = db.execute(query.where(memories.c.id.in_(by_id)))
    found = (row for row in named if row.embedded_by not in (None, store.UNINDEXED, model))
    rows = [row for row in found if row.digest == by_id[row.id].digest]
    new = [
        {"seq": row.seq, "model": model, "digest": row.digest, "data": data}
        for row in rows
        if (data := by_id[row.id].data)
    ]
    if new:
        db.execute(vectors.delete().where(vectors.c.seq.in_([row["seq"] for row in new])))
        db.execute(vectors.insert(), new)
    store.touch(db, [row.seq for row in rows], embedded_by=model)
