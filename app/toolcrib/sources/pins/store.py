"""Each mount's tools as they were last seen, and as they were before their last change."""

from sqlalchemy import Connection, select

from toolcrib.calls.events import store as events
from toolcrib.core import times
from toolcrib.core.caller import Caller
from toolcrib.db import lock
from toolcrib.db.rows import Rows
from toolcrib.db.tables import seen_tools
from toolcrib.sources.pins.lock_file import Listing, changes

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
