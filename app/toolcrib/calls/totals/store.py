"""Running totals. Each row has its series' sum before and after one call.

So the sum over a window takes two rows, however many calls it holds. Sums are exact fractions,
stored as text: in floating point, one huge amount would swallow all that follow.
"""

from fractions import Fraction
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, select, text, tuple_

from toolcrib.db.tables import totals

# Spelled as in its partial index, which SQLite would not use otherwise.
_IS_LAST = text("is_last")
_step = totals.alias()
_FIRST_SINCE = (
    select(_step.c.before)
    .where(*(_step.c[name] == totals.c[name] for name in ("key", "called", "judged_as")))
    .where(_step.c.at > bindparam("since"))
    .order_by(_step.c.at)
    .limit(1)
)
_SUMS = select(
    totals.c.called, totals.c.judged_as, totals.c.after, _FIRST_SINCE.scalar_subquery()
).where(totals.c.key == bindparam("key"), _IS_LAST)


class Series(NamedTuple):
    key: str
    """A digest of whose calls these are, and of what is added up."""
    called: str
    judged_as: str
    """Each `tool.action`. They differ where a call does another tool's work."""
    user_id: str | None


def _rows_of(series: Series) -> list[ColumnElement[bool]]:
    return [totals.c[name] == getattr(series, name) for name in ("key", "called", "judged_as")]


def add(db: Connection, series: Series, amount: Fraction, at: int, keep: int) -> int:
    """Add to a series whose key is locked. Returns the new row's `at`."""
    ended = totals.update().where(*_rows_of(series), _IS_LAST).values(is_last=False)
    last = db.execute(ended.returning(totals.c.at, totals.c.after, totals.c.expires_at)).first()
    last_at, before, last_expiry = last or (0, "0", 0)
    at = max(at, last_at + 1)  # clocks differ, and may be set back
    row = {"at": at, "before": before, "after": str(Fraction(before) + amount), "is_last": True}
    row["expires_at"] = max(at + keep, last_expiry)
    db.execute(totals.insert(), series._asdict() | row)
    return int(at)


def take_back(db: Connection, series: Series, amount: Fraction, at: int) -> None:
    """Undo an `add`, under the same lock. Only the calls that came while it ran are rewritten."""
    rows = db.execute(select(totals).where(*_rows_of(series), totals.c.at >= at)).all()
    for row in rows if any(row.at == at for row in rows) else ():  # its user may be erased
        before = Fraction(row.before) - (amount if row.at > at else 0)
        sums = {"before": str(before), "after": str(Fraction(row.after) - amount)}
        db.execute(totals.update().where(*_rows_of(series), totals.c.at == row.at), sums)


def sums(db: Connection, key: str, since: int) -> dict[tuple[str, str], Fraction]:
    """What each series of this key has gained since then, by `called` and `judged_as`."""
    rows = db.execute(_SUMS, {"key": key, "since": since})
    return {
        (called, judged_as): Fraction(after) - Fraction(before)
        for called, judged_as, after, before in rows
        if before is not None
    }


def prune(db: Connection, before: int, limit: int) -> int:
    old = select(*totals.primary_key).where(totals.c.expires_at < before)
    old = old.order_by(totals.c.expires_at).limit(limit).correlate(None)
    return db.execute(totals.delete().where(tuple_(*totals.primary_key).in_(old))).rowcount
