"""The approval queue's changes of state. Each is one write.

A held call's `approval` has `shown`, a digest of all that its approver is shown; the tool's
`preview`; an `excerpt` of long arguments; `asked`, the agent's arguments if they were edited;
`by`, its deciders, and those who have `approved`; `by_mcp`, its caller's `confirms_by_mcp`;
`held_again`, if an approval found that it would do something else, or needs someone else; and
`changed_by`, the signature of whoever last found or made a change in what it would do.
"""

from dataclasses import replace
from typing import Any

from toolcrib.auth import audit
from toolcrib.auth.identity import USER, Identity
from toolcrib.calls import store
from toolcrib.calls.call import pending
from toolcrib.calls.events import store as events
from toolcrib.calls.log import LEASE_SECONDS
from toolcrib.calls.policy import Refused
from toolcrib.calls.record import HELD, RUNNING, CallRecord, for_log
from toolcrib.calls.review import Approval
from toolcrib.core import times
from toolcrib.core.caller import Owner
from toolcrib.core.errors import NEEDS_LOGIN, RequestError, ToolError
from toolcrib.core.profile import Profile
from toolcrib.core.secrets import redact
from toolcrib.db import Connection, lock_owner

HELD_CHARS = 50_000_000
"""The room for the long arguments of one owner's held calls."""


class Overtaken(RequestError):
    """Another decider's approval of the same call was stored first."""


def hold(db: Connection, record: CallRecord, profile: Profile) -> CallRecord:
    """Store the call for the operator, unless the same one waits already. Returns the held one."""
    if USER in record.deciders and record.user_id is None:
        problem = "This call needs its user's confirmation, and names no user (Toolcrib-User)."
        raise Refused("PERMISSION_DENIED", problem)
    lock_owner(db, owner := Owner.of_data(profile, record.caller), "held")
    for same in store.twins(db, record):
        if same.state == HELD:
            # On record too, so that its own idempotency key leads to the held call.
            repeat = replace(record, repeats=same.id, approval=None)
            store.add(db, repeat.ended(True, pending(same)))
            return same
        if same.retryable:  # the agent has tried again itself, and only one of them may run
            store.rewrite(db, [replace(same, approval={"asked": same.asked})])
    _check_room(db, record, owner, profile.max_held_calls)
    until = times.after(profile.policy.approval_ttl_seconds)
    held = replace(record, state=HELD, held_until=until, due_at=until)
    store.add_all(db, [held.as_stored()])  # at once, for a duplicate in this transaction to find
    _add_held_event(db, held)
    return held


def _check_room(db: Connection, record: CallRecord, owner: Owner, limit: int) -> None:
    if store.count_held(db, owner) >= limit:
        problem = f"{limit} of your calls wait for approval already (policy.max_held_calls)"
    elif "excerpt" in (record.approval or {}) and store.held_chars(db, owner) > HELD_CHARS:
        problem = f"your calls that wait for approval hold over {HELD_CHARS // 10**6} MB already"
    else:
        return
    raise Refused("RATE_LIMITED", f"Not run and not held: {problem}. Wait for their decisions.")


def _add_held_event(db: Connection, held: CallRecord) -> None:
    details = {"tool": held.name, "expires_at": times.iso(held.held_until), **held.awaits_field}
    details |= {"script": held.parent_id} if held.parent_id else {}
    events.add(db, "call_held", held.caller, held.id, **details)


def _get_waiting(db: Connection, call_id: str, shown: str | None = None) -> CallRecord:
    record = store.get(db, call_id, to_change=True)
    if record is None or record.held_until is None:
        raise not_held(call_id)
    return check_waiting(record, shown)


def check_waiting(record: CallRecord, shown: str | None) -> CallRecord:
    """The call, if it is held or may be tried again, and is as its approver was `shown`."""
    if record.waits_for:
        message = f"This script waits for its call {record.waits_for}. Decide that one."
        raise RequestError(409, "CONFLICT", message)
    if record.state == "unknown":
        raise RequestError(409, "CONFLICT", "This call may have run already. Check whether it did.")
    if not record.retryable and (record.state != HELD or (record.held_until or 0) < times.now()):
        what = f"was already decided by {record.decided_by}" if record.decided_by else "has expired"
        raise RequestError(409, "CONFLICT", f"This call {what}.")
    if shown not in (None, record.shown):
        raise RequestError(409, "CONFLICT", "This call has changed since. Look at it again.")
    return record


def not_held(call_id: str) -> RequestError:
    return RequestError(404, "NOT_FOUND", f"No call '{call_id[:80]}' was held for approval.")


def start(db: Connection, record: CallRecord, approval: Approval) -> CallRecord:
    """Mark a held call as running. `record` has the arguments that it will run with."""
    lease = times.after(LEASE_SECONDS)
    record = replace(record, state=RUNNING, due_at=lease, ok=None, result=None, duration_ms=None)
    people = dict.fromkeys([*record.approved.values(), approval.by.person])
    record.decided_by, record.decided_at = ", ".join(people), times.now()
    return _store_approval(db, record, approval)


def fail(db: Connection, record: CallRecord, approval: Approval, error: ToolError) -> CallRecord:
    """End an approved call that could not start. If the cause may pass, it can be tried again."""
    passing = ("UNAVAILABLE", "RATE_LIMITED", NEEDS_LOGIN)
    may_pass = {"retryable": True} if error.code in passing else {}
    ended = start(db, record, approval).ended(False, error.result | may_pass)
    store.finish(db, ended)
    return ended


def hold_again(db: Connection, record: CallRecord, approval: Approval) -> CallRecord:
    """Put a call back in the queue, for a further decider or since it is no longer as shown."""
    record = replace(record, state=HELD, due_at=record.held_until)
    is_new = record.shown != approval.held.shown or not record.approved
    record.approval = {**(record.approval or {}), "held_again": is_new}
    record.ok = record.result = record.duration_ms = record.decided_by = record.decided_at = None
    _add_held_event(db, _store_approval(db, record, approval))
    return record


def _store_approval(db: Connection, record: CallRecord, approval: Approval) -> CallRecord:
    stored = _get_waiting(db, record.id, approval.held.shown)
    if stored.approved != approval.held.approved:
        raise Overtaken(409, "CONFLICT", "Someone else has just approved this call.")
    is_changed = stored.content_digest not in (None, record.content_digest)
    if changed_by := approval.by.signature if is_changed else stored.changed_by:
        record.approval = {**(record.approval or {}), "changed_by": changed_by}
    _move(db, record, stored)
    if approval.edited:
        _audit(db, approval.by, "call.edited", record, fields=for_log(approval.edited))
    _audit(db, approval.by, "call.approved", record, deciders=approval.speaks_for)
    return record


def reject(
    db: Connection, call_id: str, by: Identity, reason: str | None, shown: str | None
) -> CallRecord:
    who = "user" if by.user else "operator"
    message = f"The {who} rejected this call{f': {reason}' if reason else '.'}"
    result = ToolError("REJECTED", message, reason=reason).result
    held = _get_waiting(db, call_id, shown)
    record = replace(held, decided_by=by.person, decided_at=times.now())
    _move(db, record := record.ended(False, result, "rejected"), held)
    _audit(db, by, "call.rejected", record, reason=redact(reason))
    return record


def _move(db: Connection, record: CallRecord, stored: CallRecord) -> None:
    """Store a waiting call's new state. Raises RequestError if something else came first."""
    if not store.move(db, record, was=[stored.state]):
        raise RequestError(409, "CONFLICT", "This call has just been decided, or its user erased.")


def _audit(db: Connection, by: Identity, act: str, call: CallRecord, **details: Any) -> None:
    audit.record(
        db, by, act, call.id, profile=call.profile, user=call.user_id, tool=call.name, **details
    )
