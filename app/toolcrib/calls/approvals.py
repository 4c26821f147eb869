"""The approval queue's changes of state. Each is one write."""

from dataclasses import replace
from typing import Any

from toolcrib.calls import store as calls
from toolcrib.calls.events import store as events
from toolcrib.calls.log import LEASE_SECONDS
from toolcrib.calls.store import HELD, RUNNING, Entry
from toolcrib.core import times
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.db import Connection


def hold(db: Connection, entry: Entry, seconds: float) -> Entry:
    """Store the call for the operator, unless the same one waits already. Returns the held one."""
    if twin := calls.held_twin(db, entry):
        # On record too, so that its own idempotency key leads to the held call.
        calls.add(db, replace(entry, repeats=twin.id).ended(True, pending(twin)))
        return twin
    until = times.after(seconds)
    held = replace(entry, state=HELD, held_until=until, due_at=until)
    calls.add_all(db, [held.as_stored()])  # at once, for a twin in this same transaction to find
    name = f"{held.tool}.{held.action}" if held.action else held.tool
    events.add(db, "call_held", held.caller, held.id, tool=name, expires_at=times.iso(until))
    return held


def pending(held: Entry) -> dict[str, Any]:
    return {
        "status": HELD,
        "call_id": held.id,
        "expires_at": times.iso(held.held_until),
        "message": "The operator must approve this call. It then runs by itself, so do not repeat "
        "it. Go on with other work. If you have creator_inbox, its replies will say how it ended.",
    }


def waiting(db: Connection, call_id: str) -> Entry:
    entry = calls.get(db, call_id)
    if entry is None or entry.held_until is None:
        raise RequestError(404, "NOT_FOUND", f"No call '{call_id[:80]}' was held for approval.")
    if entry.state != HELD or entry.held_until < times.now():
        what = f"was already decided by {entry.decided_by}" if entry.decided_by else "has expired"
        raise RequestError(409, "CONFLICT", f"This call {what}.")
    return entry


def approve(db: Connection, call_id: str, by: str) -> Entry:
    entry = replace(_decided(db, call_id, by), state=RUNNING, due_at=times.after(LEASE_SECONDS))
    calls.move(db, entry, was=[HELD])
    return entry


def reject(db: Connection, call_id: str, by: str, reason: str | None) -> Entry:
    message = f"The operator rejected this call{f': {reason}' if reason else '.'}"
    result = ToolError("REJECTED", message, reason=reason).result
    entry = _decided(db, call_id, by).ended(False, result, "rejected")
    calls.move(db, entry, was=[HELD])
    return entry


def _decided(db: Connection, call_id: str, by: str) -> Entry:
    return replace(waiting(db, call_id), decided_by=by, decided_at=times.now())
