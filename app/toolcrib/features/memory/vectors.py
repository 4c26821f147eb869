"""Memories' vectors. One is valid while its model is in use and its text is unchanged."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, and_, bindparam, func, select

from toolcrib.db import Database, insert_all
from toolcrib.db.leases import Lease
from toolcrib.db.rows import Rows
from toolcrib.db.tables import memories, vectors
from toolcrib.features.memory import store
from toolcrib.search.models import Models

BATCH = 32
BATCH_CHARS = 16_000

OWN_VECTOR = vectors.c.seq == memories.c.seq
IS_CURRENT = and_(vectors.c.model == bindparam("model"), vectors.c.digest == memories.c.digest)
_REPLACE = """ON CONFLICT (seq) DO UPDATE SET
    model = excluded.model, digest = excluded.digest, data = excluded.data"""
_MODELS = select(
    *(select(end(memories.c.embedded_by)).scalar_subquery() for end in (func.min, func.max))
)


class Vector(NamedTuple):
    model: str
    digest: str
    """Of the text that was embedded."""
    data: bytes | None
    """None if the stored vector still fits."""


async def embed_missing(db: Database, models: Models, lease: Lease) -> None:
    """Make the missing vectors. They are found in the database, so a crash loses nothing."""
    try:
        # An empty vault needs no model.
        while models.encoder.wanted() and (in_use := await db.read(_models_in_use)):
            if not (encoder := models.encoder.get()):
                return
            models.reranker.get()
            model, made, chars = encoder.prepared.identity, {}, 0
            outdated = [each for each in in_use if each != model]
            if not (outdated and await lease.take()):
                return
            for row in await db.read(_waiting, outdated[0], model):
                data = None if row.current else await models.run(encoder.stored, row.text)
                made[row.id] = Vector(model, row.digest, data)
                if (chars := chars + len(row.text)) > BATCH_CHARS:
                    break
            await db.write(save, made)
    finally:
        await lease.release()


def _models_in_use(db: Connection) -> list[str]:
    """The first and last of the models that memories were embedded by. "" stands for none yet."""
    return [model for model in db.execute(_MODELS).one() if model is not None]


def _waiting(db: Connection, embedded_by: str, model: str) -> Rows:
    """Memories to embed by `model`. The latest change is likeliest to be asked for."""
    query = (
        select(*memories.c["id", "digest", "text"], IS_CURRENT.label("current"))
        .outerjoin(vectors, OWN_VECTOR)
        .where(memories.c.embedded_by == embedded_by)
        .order_by(memories.c.revision.desc())
    )
    return db.execute(query.limit(BATCH), {"model": model}).all()


def save(db: Connection, by_id: Mapping[str, Vector]) -> None:
    """Give each memory its vector, all of one model, unless its text is no longer the same."""
    store.lock_by_id(db, by_id)
    query = select(*memories.c["seq", "id", "digest", "embedded_by", "scope_key"])
    named = ((row, by_id[row.id]) for row in db.execute(query.where(memories.c.id.in_(by_id))))
    due = {r: new for r, new in named if r.digest == new.digest and r.embedded_by != new.model}
    rows = [{"seq": row.seq, **vector._asdict()} for row, vector in due.items() if vector.data]
    insert_all(db, vectors, rows, _REPLACE)
    if due:
        keys, model = {row.scope_key for row in due}, next(iter(due.values())).model
        store.touch(db, keys, [row.seq for row in due], embedded_by=model)
