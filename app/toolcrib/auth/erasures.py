"""Users who are being erased, or were lately, and what becomes of their calls under way.

A call that began before its user's erasure ended may store nothing: a change is refused, and a
log row loses its text. A call that outlasts the erasure may still have left files, so its end
makes the erasure run once more.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, select

from toolcrib.auth import users
from toolcrib.core import times
from toolcrib.core.caller import user_folder
from toolcrib.core.errors import RequestError
from toolcrib.db import files, lock_user
from toolcrib.db.rows import AnyRow
from toolcrib.db.tables import calls, erasures

CallRow = Mapping[str, Any]

RETRY_SECONDS = 60
"""An erasure that has not ended by then is taken up by any worker."""
REMEMBERED = 30 * times.DAY
"""How long the hash of an erased id is kept, by which the user's earlier tokens are refused."""
_KEPT = {
    *("id", "profile", "tool", "action", "state", "ok", "denied", "burst_tick"),
    *("started_at", "duration_ms", "held_until", "decided_by", "decided_at"),
}
_BY_DIGESTS = select(erasures).where(erasures.c.digest.in_(bindparam("digests", expanding=True)))
BLANK_CALL = {c.name: None if c.nullable else "" for c in calls.c if c.name not in _KEPT}
"""A log row's values after erasure. A new column is blanked until it is listed as harmless."""


def begin(db: Connection, user: str) -> int:
    """Mark the user as being erased. Returns the lease's end, which `end` takes."""
    lock_user(db, user, shared=False)  # each write has now committed, or will see the mark
    digest, lease = user_folder(user), times.after(RETRY_SECONDS)
    db.execute(erasures.delete().where(erasures.c.digest == digest))
    row = {"digest": digest, "started_at": times.now(), "pending": user, "due_at": lease}
    db.execute(erasures.insert(), row)
    return lease


def end(db: Connection, user: str, lease: int) -> None:
    """Finish the erasure and forget the id, unless it has fallen due again under this lease."""
    same = (erasures.c.digest == user_folder(user), erasures.c.due_at == lease)
    done = {"pending": None, "due_at": None, "ended_at": times.now()}
    db.execute(erasures.update().where(*same), done)


def began_at(db: Connection, user: str) -> int | None:
    """When the user was last erased, if that is still remembered."""
    erasure = db.execute(_BY_DIGESTS, {"digests": [user_folder(user)]}).first()
    return erasure.started_at if erasure else None


def any_due(db: Connection) -> bool:
    return db.scalar(select(erasures.c.digest).where(erasures.c.due_at <= times.now())) is not None


def take_due(db: Connection) -> tuple[str, int] | None:
    """Claim an erasure that was interrupted, or must run again. Returns its user and lease."""
    due = select(erasures).where(erasures.c.due_at <= times.now()).order_by(erasures.c.due_at)
    if (row := db.execute(due.limit(1).with_for_update(skip_locked=True)).first()) is None:
        return None
    lease = times.after(RETRY_SECONDS)
    db.execute(erasures.update().where(erasures.c.digest == row.digest), {"due_at": lease})
    return row.pending, lease


def prune(db: Connection) -> None:
    db.execute(erasures.delete().where(erasures.c.ended_at < times.now() - REMEMBERED))


def refuse(db: Connection, rows: Sequence[CallRow]) -> None:
    """Raise, and so roll back, if one of these calls is an erased user's."""
    if any(_of_erased_users(db, rows)):
        raise RequestError(409, "CONFLICT", "This user's data was erased while the call ran.")


def blank_erased(db: Connection, rows: Sequence[CallRow]) -> list[CallRow]:
    """The rows to store, with those of erased users blanked. Other users are noted as seen."""
    blank = {row["id"]: erasure for row, erasure in _of_erased_users(db, rows)}
    refuse(db, [row for row in rows if row["id"] in blank and row["ok"] is None])  # held or running
    users.note(db, (row["user_id"] for row in rows if row["user_id"] and row["id"] not in blank))
    for row in rows:
        if row["id"] in blank:
            _erase_leftovers(db, row, blank[row["id"]])
    return [{**row, **BLANK_CALL} if row["id"] in blank else row for row in rows]


def user_was_erased(db: Connection, row: CallRow) -> bool:
    """Whether the user of this stored call has been erased, so that its row must stay as it is."""
    for _, erasure in _of_erased_users(db, [row]):
        _erase_leftovers(db, row, erasure)
        return True
    return False


def _of_erased_users(db: Connection, rows: Sequence[CallRow]) -> Iterator[tuple[CallRow, AnyRow]]:
    """Each call that began before its user's erasure ended, with that erasure.

    A script's calls count from when the script began, since it may still hold the user's data.
    """
    digests = {user: user_folder(user) for user in {row["user_id"] for row in rows} if user}
    if not digests:
        return
    lock_user(db, *digests)
    stored = db.execute(_BY_DIGESTS, {"digests": list(digests.values())})
    found = {erasure.digest: erasure for erasure in stored}
    for row in rows:
        erasure = found.get(digests.get(row["user_id"]))
        if erasure and (erasure.ended_at is None or _began_at(db, row) <= erasure.ended_at):
            yield row, erasure


def _began_at(db: Connection, row: CallRow) -> int:
    script = select(calls.c.started_at).where(calls.c.id == row["parent_id"])
    return int((row["parent_id"] and db.scalar(script)) or row["started_at"])


def _erase_leftovers(db: Connection, row: CallRow, erasure: AnyRow) -> None:
    """Delete the call's files, and repeat the erasure if the call was running when it began."""
    files.delete(db, [row["id"]])
    ended_at = (row["decided_at"] or row["started_at"]) + (row["duration_ms"] or 0) * 1000
    # Once the user has come back, another run would take their new data too.
    is_back = erasure.ended_at is not None and users.is_listed(db, row["user_id"])
    if row["started_at"] <= erasure.started_at < ended_at and not is_back:
        again = {"pending": row["user_id"], "due_at": times.now(), "ended_at": None}
        db.execute(erasures.update().where(erasures.c.digest == erasure.digest), again)
