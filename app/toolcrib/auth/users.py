"""The list of users. Nobody registers: a user is listed from their first call, key or task."""

import sys
from collections.abc import Iterable
from typing import Any

from sqlalchemy import CompoundSelect, Connection, or_, select, union

from toolcrib.core import times
from toolcrib.core.caller import NAME_CHARS
from toolcrib.db import Insert, insert_all
from toolcrib.db.paging import Page, bad_cursor, page_of
from toolcrib.db.rows import AnyRow
from toolcrib.db.tables import calls, keys, users

_SEEN_AGAIN = f"""ON CONFLICT (user_id) DO UPDATE SET last_seen_at = excluded.last_seen_at
    WHERE users.last_seen_at < excluded.last_seen_at - {times.MINUTE}"""


def seen(ids: Iterable[str]) -> Insert:
    """What lists these users, or moves their `last_seen_at` on. That is kept to the minute."""
    now = times.now()
    rows = [{"user_id": id, "created_at": now, "last_seen_at": now} for id in sorted(set(ids))]
    return Insert(users, rows, _SEEN_AGAIN)


def note(db: Connection, ids: Iterable[str]) -> None:
    """As `seen`, but it locks no row that is up to date. So one busy user holds up no batch."""
    if named := set(ids):
        fresh = users.c.user_id.in_(named), users.c.last_seen_at >= times.now() - times.MINUTE
        insert_all(db, *seen(named.difference(db.scalars(select(users.c.user_id).where(*fresh)))))


def is_listed(db: Connection, user: str) -> bool:
    return db.scalar(select(users.c.user_id).where(users.c.user_id == user)) is not None


def groups_of(db: Connection, user: str) -> list[str]:
    """The groups that the user's keys and logged calls name."""
    named = (select(t.c.group_id).where(t.c.user_id == user) for t in (calls, keys))
    return sorted(filter(None, db.scalars(union(*named))))


def members(group: str) -> CompoundSelect[Any]:
    """The users whose keys or logged calls name the group."""
    return union(*(select(t.c.user_id).where(t.c.group_id == group) for t in (calls, keys)))


def page(
    db: Connection,
    cursor: str | None,
    limit: int,
    prefix: str | None = None,
    part: str = "",
    group: str | None = None,
) -> Page:
    """A page of users, by id. A `prefix` needs no scan. A `part` may be anywhere, in any case."""
    query = select(users).order_by(users.c.user_id).limit(limit + 1)
    if cursor:
        query = query.where(users.c.user_id > _from_cursor(cursor))
    if prefix:
        last = prefix + chr(sys.maxunicode) * NAME_CHARS
        query = query.where(users.c.user_id >= prefix, users.c.user_id <= last)
    if group is not None:
        query = query.where(users.c.user_id.in_(members(group)))
    if part:
        spellings = {part, part.lower(), part.upper(), part.title()}  # SQL folds only ASCII
        query = query.where(
            or_(*(users.c.user_id.icontains(s, autoescape=True) for s in spellings))
        )
    return page_of(db.execute(query).all(), limit, _view, _cursor)


def _view(row: AnyRow) -> dict[str, Any]:
    return {
        "user": row.user_id,
        "created_at": times.iso(row.created_at),
        "last_seen_at": times.iso(row.last_seen_at),
    }


def _cursor(row: AnyRow) -> str:
    """The id in hex, which needs no escaping in a URL."""
    return str(row.user_id).encode(errors="surrogatepass").hex()


def _from_cursor(cursor: str) -> str:
    try:
        return bytes.fromhex(cursor).decode(errors="surrogatepass")
    except ValueError:
        raise bad_cursor() from None
