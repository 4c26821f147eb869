"""The approval queue's changes of state. Each is one write.

A held call's `approval` has `shown`, a digest of all that its approver is shown; the tool's
`preview`; an `excerpt` of long arguments; `asked`, the agent's arguments if they were edited;
and `held_again`, if an approval found that the call would now do something else.
"""

from dataclasses import replace
from typing import Any

from toolcrib.calls import store
from toolcrib.calls.events import store as events
from toolcrib.calls.log import LEASE_SECONDS
from toolcrib.calls.policy import Refused
from toolcrib.calls.store import HELD, RUNNING, Entry
from toolcrib.core import times
from toolcrib.core.caller import Owner
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.core.profile import Profile
from toolcrib.db import Connection

HELD_CHARS = 50_000_000
"""Where held calls are limited, the room for one owner's long arguments."""


def hold(db: Connection, entry: Entry, profile: Profile) -> Entry:
    """Store the call for the operator, unless the same one waits already. Returns the held one."""
    for same in store.twins(db, entry):
        if same.state == HELD:
            # On record too, so that its own idempotency key leads to the held call.
            repeat = replace(entry, repeats=same.id, approval=None)
            store.add(db, repeat.ended(True, pending(same)))
            return same
        if same.retryable:  # the agent has tried again itself, and only one of them may run
            store.rewrite(db, [replace(same, approval={"asked": same.asked})])
    if limit := profile.max_held_calls:
        _check_room(db, entry, Owner.of_data(profile, entry.caller), limit)
    until = times.after(profile.policy.approval_ttl_seconds)
    held = replace(entry, state=HELD, held_until=until, due_at=until)
    store.add_all(db, [held.as_stored()])  # at once, for a duplicate in this transaction to find
    _add_held_event(db, held)
    return held


def _check_room(db: Connection, entry: Entry, owner: Owner, limit: int) -> None:
    if store.count_held(db, owner) >= limit:
        problem = f"{limit} of your calls wait for approval already (policy.max_held_calls)"
    elif "excerpt" in (entry.approval or {}) and store.held_chars(db, owner) > HELD_CHARS:
        problem = f"your calls that wait for approval hold over {HELD_CHARS // 10**6} MB already"
    else:
        return
    raise Refused("RATE_LIMITED", f"Not run and not held: {problem}. Wait for their decisions.")


def _add_held_event(db: Connection, held: Entry) -> None:
    name = f"{held.tool}.{held.action}" if held.action else held.tool
    events.add(
        db, "call_held", held.caller, held.id, tool=name, expires_at=times.iso(held.held_until)
    )


def pending(held: Entry) -> dict[str, Any]:
    """The result that the agent gets for a held call."""
    reason = (held.ruling or {}).get("reason")
    return {
        "status": HELD,
        "call_id": held.id,
        "expires_at": times.iso(held.held_until),
        **({"reason": reason} if reason else {}),
        "message": "The operator must approve this call. It then runs by itself, so do not repeat "
        "it. Go on with other work. If you have creator_inbox, its replies will say how it ended.",
    }


def _get_waiting(db: Connection, call_id: str, shown: str | None = None) -> Entry:
    entry = store.get(db, call_id)
    if entry is None or entry.held_until is None:
        raise not_held(call_id)
    return check_waiting(entry, shown)


def check_waiting(entry: Entry, shown: str | None) -> Entry:
    """The call, if it is held or may be tried again, and is as its approver was `shown`."""
    if not entry.retryable and (entry.state != HELD or (entry.held_until or 0) < times.now()):
        what = f"was already decided by {entry.decided_by}" if entry.decided_by else "has expired"
        raise RequestError(409, "CONFLICT", f"This call {what}.")
    if shown not in (None, entry.shown):
        raise RequestError(409, "CONFLICT", "This call has changed since. Look at it again.")
    return entry


def not_held(call_id: str) -> RequestError:
    return RequestError(404, "NOT_FOUND", f"No call '{call_id[:80]}' was held for approval.")


def approve(db: Connection, entry: Entry, shown: str | None, by: str) -> Entry:
    """Mark a held call as running. `entry` has the arguments that it will run with."""
    was = _get_waiting(db, entry.id, shown).state
    lease = times.after(LEASE_SECONDS)
    entry = replace(entry, state=RUNNING, due_at=lease, decided_by=by, decided_at=times.now())
    entry.ok = entry.result = entry.duration_ms = None
    store.move(db, entry, was=[was])
    return entry


def hold_again(db: Connection, entry: Entry, shown: str | None) -> Entry:
    """Put a call back in the queue. `entry` has what its approver must now be shown."""
    was = _get_waiting(db, entry.id, shown).state
    approval = {**(entry.approval or {}), "held_again": True}
    entry = replace(entry, state=HELD, due_at=entry.held_until, approval=approval)
    entry.ok = entry.result = entry.duration_ms = entry.decided_by = entry.decided_at = None
    store.move(db, entry, was=[was])
    _add_held_event(db, entry)
    return entry


def reject(db: Connection, call_id: str, by: str, reason: str | None) -> Entry:
    message = f"The operator rejected this call{f': {reason}' if reason else '.'}"
    result = ToolError("REJECTED", message, reason=reason).result
    held = _get_waiting(db, call_id)
    entry = replace(held, decided_by=by, decided_at=times.now()).ended(False, result, "rejected")
    store.move(db, entry, was=[held.state])
    return entry
