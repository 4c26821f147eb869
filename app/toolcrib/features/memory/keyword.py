"""The index of memories' words: FTS5 on SQLite, GIN on PostgreSQL."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import add

from sqlalchemy import (
    ColumnElement,
    Connection,
    Text,
    and_,
    case,
    column,
    func,
    literal,
    or_,
    select,
    table,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY

from toolcrib.db.rows import AnyRow, AnySelect, Rows
from toolcrib.db.tables import memories
from toolcrib.search.words import bm25, rarity

Conditions = Sequence[ColumnElement[bool]]
Hits = list[tuple[AnyRow, float]]

SHORTLIST = 50
"""How many more than were asked for."""

_words = table("memory_words", column("memory_words"), column("rowid"), column("terms"))
_TERMS = func.string_to_array(memories.c.terms, text("' '"), type_=ARRAY(Text))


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


def by_keyword(db: Connection, terms: Sequence[str], conditions: Conditions, limit: int) -> Hits:
    """The memories that best match any of the terms, each with its BM25 score.

    The database makes a shortlist, and it is scored here, so that both kinds rank alike.
    """
    weights = _rarities(db, terms)
    if not weights:
        return []
    if db.dialect.name == "sqlite":
        query = _matching([term] for term in weights).order_by(func.bm25(text("memory_words")))
    else:
        spaced = " " + memories.c.terms + " "
        held = (case((spaced.contains(f" {t} "), w), else_=0) for t, w in weights.items())
        query = select(memories).where(_TERMS.overlap(list(weights)))
        query = query.order_by(reduce(add, held).desc(), memories.c.seq.desc())
    rows = db.execute(query.where(*conditions).limit(limit + SHORTLIST)).all()
    scores = bm25(list(weights), [row.terms.split() for row in rows], weights)
    return sorted(zip(rows, scores, strict=True), key=lambda hit: (-hit[1], -hit[0].seq))[:limit]


def _rarities(db: Connection, terms: Sequence[str]) -> dict[str, float]:
    """Of the terms that some memory holds."""
    if db.dialect.name == "sqlite":
        holds = [_words.c.memory_words.match(f'"{term}"') for term in terms]
    else:
        holds = [_TERMS.contains([term]) for term in terms]
    counts = [select(func.max(memories.c.seq)), *(select(func.count()).where(h) for h in holds)]
    total, *holders = db.execute(select(*(count.scalar_subquery() for count in counts))).one()
    return {term: rarity(n, total) for term, n in zip(terms, holders, strict=True) if n}


def with_a_group(
    db: Connection, groups: Sequence[Sequence[str]], conditions: Conditions, limit: int
) -> Rows:
    """The newest memories that hold every term of some group."""
    if not groups:
        return []
    if db.dialect.name == "sqlite":
        query = _matching(groups).order_by(_words.c.rowid.desc())
    else:
        holds = or_(*(_TERMS.contains(list(group)) for group in groups))
        # The sum keeps the planner on the index of terms.
        query = select(memories).where(holds).order_by((memories.c.seq + 0).desc())
    return db.execute(query.where(*conditions).limit(limit)).all()


def by_seq(db: Connection, scores: Mapping[int, float], conditions: Conditions) -> Hits:
    """Those of these memories that still meet the conditions, in the order given."""
    # As a column, so that the planner has only the primary key to choose.
    query = select(memories, and_(*conditions).label("met")).where(memories.c.seq.in_(scores))
    rows = {row.seq: row for row in db.execute(query) if row.met}
    return [(rows[seq], score) for seq, score in scores.items() if seq in rows]


def _matching(groups: Iterable[Sequence[str]]) -> AnySelect:
    expression = " OR ".join(
        "(" + " ".join(f'"{term}"' for term in group) + ")" for group in groups
    )
    joined = select(memories).join_from(_words, memories, memories.c.seq == _words.c.rowid)
    return joined.where(_words.c.memory_words.match(expression))
