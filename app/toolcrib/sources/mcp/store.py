"""The `mcp_state` table: what one worker leaves for another."""

from collections.abc import Mapping

from sqlalchemy import Connection, or_, select

from toolcrib.core import times
from toolcrib.db import lock
from toolcrib.db.tables import mcp_state


def get(db: Connection, key: str) -> str | None:
    live = or_(mcp_state.c.expires_at.is_(None), mcp_state.c.expires_at > times.now())
    value: str | None = db.scalar(select(mcp_state.c.value).where(mcp_state.c.key == key, live))
    return value


def put(
    db: Connection, key: str, value: str | None, seconds: float | None, user: str | None = None
) -> None:
    """Set the key, or delete it if the value is None. Expired rows are deleted on the way."""
    lock(db, f"mcp_state/{key}")
    db.execute(mcp_state.delete().where(mcp_state.c.key == key))
    db.execute(mcp_state.delete().where(mcp_state.c.expires_at <= times.now()))
    if value is not None:
        until = None if seconds is None else times.after(seconds)
        row = {"key": key, "value": value, "expires_at": until, "user_id": user}
        db.execute(mcp_state.insert(), row)


def take(db: Connection, key: str) -> str | None:
    """The value, for one taker only."""
    lock(db, f"mcp_state/{key}")
    value = get(db, key)
    put(db, key, None, None)
    return value


def present(db: Connection, waiting: Mapping[str, int]) -> dict[str, int]:
    """For a `Watcher`: the keys that have a row."""
    found = db.scalars(select(mcp_state.c.key).where(mcp_state.c.key.in_(list(waiting))))
    return {key: waiting[key] for key in found}
