"""What workers share: each mount's tools as last seen, and the `mcp_state` table."""

from collections.abc import Mapping

from sqlalchemy import Connection, or_, select

from toolcrib.calls.events import store as events
from toolcrib.core import jsontext, times
from toolcrib.core.caller import Caller
from toolcrib.db import lock
from toolcrib.db.rows import Rows
from toolcrib.db.tables import mcp_state, seen_tools
from toolcrib.sources.mount import Listing
from toolcrib.sources.pins import changes

NAMES_AN_EVENT = 50


def last_seen(db: Connection, mount: str) -> Listing | None:
    tools: Listing | None = db.scalar(select(seen_tools.c.tools).where(seen_tools.c.mount == mount))
    return tools


def note(db: Connection, mount: str, tools: Listing, pinned: Listing | None) -> None:
    """Store a listing. If it differs from the last, or at first from the pins, add an event."""
    lock(db, f"seen_tools/{mount}")  # every worker sees the change
    if (last := last_seen(db, mount)) == tools:
        return
    row: dict[str, object] = {"mount": mount, "tools": tools}
    if (before := last or pinned) not in (None, tools):
        row |= {"before": before, "changed_at": times.now()}
        names = {how: found[:NAMES_AN_EVENT] for how, found in changes(before or {}, tools).items()}
        events.add(db, "tools_changed", Caller(""), mount, mount=mount, **names)
    db.execute(seen_tools.delete().where(seen_tools.c.mount == mount))
    db.execute(seen_tools.insert(), row)


def everything(db: Connection) -> Rows:
    return db.execute(select(seen_tools)).all()


def common_names(db: Connection, mount: str, source: str, listed: list[str] | None) -> list[str]:
    """The tools that every login to this source has listed. `listed` is one more login's."""
    lock(db, key := f"listing/{mount}/{source}")
    before = jsontext.loads(get(db, key) or "null", None)
    if listed is None:
        return list(before or ())
    if (common := sorted(listed if before is None else {*before} & {*listed})) != before:
        put(db, key, jsontext.dumps(common), None)
    return common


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
