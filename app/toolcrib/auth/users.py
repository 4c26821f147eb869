"""The list of users. Nobody registers: a user is listed from their first call, key or task."""

from collections.abc import Iterable

from sqlalchemy import Connection

from toolcrib.core import times
from toolcrib.db import insert_all
from toolcrib.db.tables import users

_SEEN_AGAIN = f"""ON CONFLICT (user_id) DO UPDATE SET last_seen_at = excluded.last_seen_at
    WHERE users.last_seen_at < excluded.last_seen_at - {times.MINUTE}"""


def note(db: Connection, ids: Iterable[str]) -> None:
    """List these users, or move their `last_seen_at` on. That is kept to the minute."""
    now = times.now()
    rows = [{"user_id": user, "created_at": now, "last_seen_at": now} for user in set(ids)]
    insert_all(db, users, rows, _SEEN_AGAIN)
