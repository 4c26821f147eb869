"""The database's index of memories' words: FTS5 on SQLite, GIN on PostgreSQL.

A memory's first term stands for its scope. A search asks for that too, so the index skips the
other scopes' memories: they cost no time, and count in no score.
"""

from collections.abc import Iterable, Sequence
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
    union_all,
)
from sqlalchemy.dialects.postgresql import ARRAY

from toolcrib.db.rows import AnySelect, Rows
from toolcrib.db.tables import memories
from toolcrib.features.memory.queries import Conditions, Hits
from toolcrib.search.words import Forms, bm25, index_terms, rarity

ScopeKeys = Sequence[str] | None
"""None for every scope there is, which only the operator searches."""

WRITE_CHARS = 60_000
"""Long work on the index goes in writes that add or drop about this many characters of terms."""
SHORTLIST = 50
"""The database picks this many more candidates than were asked for."""

_words = table("memory_words", column("memory_words"), column("rowid"), column("terms"))
_TERMS = func.string_to_array(memories.c.terms, text("' '"), type_=ARRAY(Text))


def terms_of(content: str) -> str:
    """A text's index terms, separated by spaces."""
    return " ".join(index_terms(content))


def in_scope(scope_key: str, terms: str) -> str:
    """The value of the column `terms`."""
    return f"{_scope_term(scope_key)} {terms}".rstrip()


def stored_terms(value: str) -> list[str]:
    return value.split()[1:]


def index(db: Connection, after_revision: int, skip: Sequence[int] = ()) -> None:
    """Add the rows that were written after this revision, except those with the seqs in `skip`."""
    # Not by trigger: FTS5 would write a segment for each row, which is many times slower.
    if db.dialect.name == "sqlite":
        new = select(memories.c.seq, memories.c.terms).where(memories.c.revision > after_revision)
        new = new.where(memories.c.seq.not_in(skip)).order_by(memories.c.seq + 0)
        db.execute(_words.insert().from_select(["rowid", "terms"], new))


def unindex(db: Connection, seqs: Sequence[int]) -> None:
    """Call this before the rows change: FTS5 must be told the words that it is to drop."""
    if seqs and db.dialect.name == "sqlite":
        old = select(literal("delete"), memories.c.seq, memories.c.terms)
        names = ["memory_words", "rowid", "terms"]
        db.execute(_words.insert().from_select(names, old.where(memories.c.seq.in_(seqs))))


def search(
    db: Connection, words: Sequence[Forms], scopes: ScopeKeys, conditions: Conditions, limit: int
) -> Hits:
    """The memories that best match any of the words, each with its BM25 score.

    The database makes a shortlist, and it is scored here, so that both kinds rank alike.
    """
    weights = _rarities(db, words, scopes)
    if not weights:
        return []
    rows = db.execute(
        _by_weight(db, weights, scopes).where(*conditions).limit(limit + SHORTLIST)
    ).all()
    by_term = {forms[0]: weight for forms, weight in weights.items()}
    scores = bm25(list(weights), (stored_terms(row.terms) for row in rows), by_term)
    return sorted(zip(rows, scores, strict=True), key=lambda hit: (-hit[1], -hit[0].seq))[:limit]


def with_a_group(
    db: Connection,
    groups: Sequence[Sequence[str]],
    scopes: Sequence[str],
    conditions: Conditions,
    limit: int,
) -> Rows:
    """The newest memories that hold every term of some group."""
    if not groups or not scopes:
        return []
    query = select(memories).where(_holds(db, groups, scopes), *conditions)
    if db.dialect.name == "sqlite":
        query = query.join_from(_words, memories, memories.c.seq == _words.c.rowid)
        return db.execute(query.order_by(_words.c.rowid.desc()).limit(limit)).all()
    # The sum keeps the planner on the index of terms.
    return db.execute(query.order_by((memories.c.seq + 0).desc()).limit(limit)).all()


def _rarities(db: Connection, words: Sequence[Forms], scopes: ScopeKeys) -> dict[Forms, float]:
    """The inverse document frequency of each word that occurs in these scopes."""
    if scopes is None:
        size = select(func.max(memories.c.seq))
    elif scopes:
        size = select(func.count()).where(memories.c.scope_key.in_(scopes))
    else:
        return {}
    counts = [size, *(select(func.count()).where(_has(db, forms, scopes)) for forms in words)]
    total, *holders = db.execute(select(*(count.scalar_subquery() for count in counts))).one()
    return {forms: rarity(n, total) for forms, n in zip(words, holders, strict=True) if n}


def _by_weight(db: Connection, weights: dict[Forms, float], scopes: ScopeKeys) -> AnySelect:
    """The memories that hold any of the words, in order of those words' weight together."""
    if db.dialect.name == "sqlite":
        each = (
            select(_words.c.rowid.label("seq"), literal(weight).label("weight")).where(
                _has(db, forms, scopes)
            )
            for forms, weight in weights.items()
        )
        hits = union_all(*each).subquery()
        held = (
            select(hits.c.seq, func.sum(hits.c.weight).label("weight"))
            .group_by(hits.c.seq)
            .subquery()
        )
        # The sum keeps the planner from starting at all of a scope's memories.
        query = select(memories).join_from(held, memories, memories.c.seq == held.c.seq + 0)
        return query.order_by(held.c.weight.desc(), held.c.seq.desc())
    total = reduce(add, (case((_TERMS.overlap(list(f)), w), else_=0) for f, w in weights.items()))
    query = select(memories).where(_has(db, [form for forms in weights for form in forms], scopes))
    return query.order_by(total.desc(), memories.c.seq.desc())


def _has(db: Connection, any_of: Sequence[str], scopes: ScopeKeys) -> ColumnElement[bool]:
    return _holds(db, [[term] for term in any_of], scopes)


def _holds(
    db: Connection, groups: Sequence[Sequence[str]], scopes: ScopeKeys
) -> ColumnElement[bool]:
    """A memory is in one of the scopes, and holds every term of some group."""
    needs = [groups] if scopes is None else [[[_scope_term(key)] for key in scopes], groups]
    if db.dialect.name == "sqlite":
        return _words.c.memory_words.match(" AND ".join(map(_any_group, needs)))
    return and_(*(or_(*(_TERMS.contains(list(group)) for group in need)) for need in needs))


def _any_group(groups: Iterable[Sequence[str]]) -> str:
    each = ("(" + " ".join(f'"{term}"' for term in group) + ")" for group in groups)
    return f"({' OR '.join(each)})"


def _scope_term(scope_key: str) -> str:
    return f"§{scope_key}"  # no text's term starts with punctuation
