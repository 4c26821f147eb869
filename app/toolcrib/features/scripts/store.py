"""Paused scripts. Each is a row of `calls` whose `waits_for` names its held call."""

from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Connection, select

from toolcrib.calls import store as call_store
from toolcrib.calls.log import LEASE_SECONDS
from toolcrib.calls.record import ENDED, HELD, RUNNING, CallRecord
from toolcrib.core import times
from toolcrib.db.tables import calls

_held = calls.alias("held")
_HELD_STATE = select(_held.c.state).where(_held.c.id == calls.c.waits_for).scalar_subquery()


@dataclass
class Progress:
    """What a script has done so far. A paused one stores it with its call."""

    calls: list[dict[str, Any]] = field(default_factory=list)
    stdout: str = ""
    snapshot_secret: str = ""
    """The interpreter, waiting in the last of `calls`: compressed, and in base64.

    No redactor could find a tool's secrets in it, so it has a name that a backup blanks.
    """
    is_watch: bool = False
    key_id: str | None = None
    """The stored key that started it, if one did. Revoking that ends the script."""


def resumable(db: Connection) -> list[str]:
    paused = select(calls.c.id).where(calls.c.waits_for.is_not(None), _HELD_STATE.in_(ENDED))
    return list(db.scalars(paused.limit(20)))


def claim(db: Connection, call_id: str) -> tuple[CallRecord, CallRecord] | None:
    """The script as it was paused, now leased, and its call that has ended. One worker gets them.

    The stored snapshot goes with this, so that no crash can make a later call run twice.
    """
    db.execute(select(calls.c.id).where(calls.c.id == call_id).with_for_update())
    paused = call_store.get(db, call_id)
    held = paused and paused.waits_for and call_store.get(db, paused.waits_for)
    if not (paused and held and held.state in ENDED):
        return None
    if held.is_redacted:
        call_store.rewrite(db, [held])  # which drops the copy of its result that has secrets
    running = replace(paused, state=RUNNING, waits_for=None, due_at=times.after(LEASE_SECONDS))
    return (running, held) if call_store.move(db, running, was=[HELD]) else None
