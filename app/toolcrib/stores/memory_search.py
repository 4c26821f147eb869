"""The index of memories' words: FTS5 on SQLite, GIN on PostgreSQL."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, Text, column, func, literal, select, table, text
from sqlalchemy.dialects.postgresql import ARRAY

from toolcrib.core.words import bm25
from toolcrib.db.tables import memories
from toolcrib.stores.rows import AnyRow

_words = table("memory_words", column("memory_words"), column("rowid"), column("terms"))


def index(db: Connection, after_revision: int) -> None:
    # Not by trigger: FTS5 would write a segment for each row, which is many times slower.
    if db.dialect.name == "sqlite":
        new = select(memories.c.seq, memories.c.terms).where(memories.c.revision > after_revision)
        db.execute(
            _words.insert().from_select(["rowid", "terms"], new.order_by(memories.c.seq + 0))
        )


def unindex(db: Connection, seqs: Sequence[int]) -> None:
    """Call this before the rows change: FTS5 must be told the words that it is to drop."""
    if seqs and db.dialect.name == "sqlite":
        old = select(literal("delete"), memories.c.seq, memories.c.terms)
        names = ["memory_words", "rowid", "terms"]
        db.execute(_words.insert().from_select(names, old.where(memories.c.seq.in_(seqs))))


def by_keyword(
    db: Connection, terms: Sequence[str], conditions: Sequence[ColumnElement[bool]], limit: int
) -> list[tuple[AnyRow, float]]:
    """The memories that best match any of the terms, each with its BM25 score."""
    if not terms:
        return []
    if db.dialect.name == "sqlite":
        score = (-func.bm25(text("memory_words"))).label("score")
        query = (
            select(memories, score)
            .join_from(_words, memories, memories.c.seq == _words.c.rowid)
            .where(_words.c.memory_words.match(" OR ".join(f'"{term}"' for term in terms)))
        )
        rows = db.execute(query.where(*conditions).order_by(score.desc()).limit(limit))
        return [(row, row.score) for row in rows]
    words = func.string_to_array(memories.c.terms, text("' '"), type_=ARRAY(Text))
    found = db.execute(select(memories).where(words.overlap(list(terms)), *conditions)).all()
    scores = bm25(list(terms), [row.terms.split() for row in found])
    return sorted(zip(found, scores, strict=True), key=lambda pair: -pair[1])[:limit]
