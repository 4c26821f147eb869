"""The `calls` table: the log, the idempotency record and the approval queue."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, bindparam, func, select, text, tuple_

from toolcrib.auth import erasures, users
from toolcrib.calls.events import store as events
from toolcrib.calls.record import ENDED, HELD, RUNNING, CallRecord, Key, Stored, time_of
from toolcrib.core import times
from toolcrib.core.caller import Caller, Owner
from toolcrib.db import Insert, defer, ids_matching, insert_all, insert_together, lock
from toolcrib.db.columns import Encoded, json_text
from toolcrib.db.rows import new_id
from toolcrib.db.tables import call_counts, calls, replies

# Spelled as in its partial index, which SQLite would not use otherwise.
FAILED = text("NOT ok")

_ADD_UP = """ON CONFLICT (hour, profile, tool, outcome, writer) DO UPDATE SET
    calls = call_counts.calls + excluded.calls,
    duration_ms = call_counts.duration_ms + excluded.duration_ms"""
_CHANGING = (
    *("state", "ok", "denied", "arguments", "result", "key"),
    *("duration_ms", "due_at", "decided_by", "decided_at", "held_until", "waits_for", "long_bytes"),
    *("claims", "files", "structured", "ruling", "exposes", "approval"),
)
_CUT = ("key", "due_at", "arguments", "long_bytes", "result", "structured", "claims", "approval")
_BAD_END = re.compile(r'"timed_out":true|"exit_code":-?[1-9]|"status":"partial"')
_SERIES = ("hour", "profile", "tool", "outcome")
_MOVE = calls.update().where(calls.c.id == bindparam("call_id"), calls.c.state == bindparam("was"))
_BY_ID = select(calls).where(calls.c.id == bindparam("call_id"))


def unindexed(column: Column[str]) -> ColumnElement[str]:
    """The same text, as an expression, so that the planner takes another column's index."""
    return column.concat("")


def add(db: Connection, record: CallRecord) -> None:
    """The transaction fails with Conflict if the record's idempotency key is taken."""
    defer(db, _add_with_changes, record.as_stored())


def _add_with_changes(db: Connection, rows: list[Stored]) -> list[Insert]:
    """An erased user's call is refused, so that its change is rolled back with it."""
    erasures.refuse(db, rows)
    ids = {row["user_id"] for row in rows if row["user_id"]}
    if len(ids) > 1:
        users.note(db, ids)
    return [users.seen(ids if len(ids) == 1 else ()), Insert(calls, rows), *_counts(db, rows)]


def add_all(db: Connection, given: list[Stored]) -> None:
    rows = erasures.blank_erased(db, given)
    insert_together(db, Insert(calls, rows), *_counts(db, rows))


def move(db: Connection, record: CallRecord, was: Collection[str]) -> bool:
    """Store a record's new state. False if the stored one is no longer among those expected."""
    row = record.as_stored()
    if erasures.user_was_erased(db, row):
        return False
    changes = {name: row[name] for name in _CHANGING}
    for state in was:
        if db.execute(_MOVE, {"call_id": record.id, "was": state, **changes}).rowcount:
            break
    else:
        return False
    if state not in ENDED:  # a call that was given up as unknown has been counted
        defer(db, _counts, row)
    if record.held_until is not None and record.state in ENDED:
        add_reply(db, profile=record.profile, user_id=record.user_id, call_id=record.id)
        events.add(db, "call_ended", record.caller, record.id, state=record.state, ok=record.ok)
    return True


def add_reply(db: Connection, profile: str, **values: Any) -> None:
    """A profile's replies commit in the order of their numbers and times, which are cursors."""
    lock(db, f"replies/{profile}")
    db.execute(replies.insert(), {"profile": profile, "at": times.now(), **values})


def finish(db: Connection, record: CallRecord) -> None:
    """A call's real end counts even after it was given up as unknown."""
    move(db, record, was=[RUNNING, "unknown"])


def _counts(db: Connection, stored: Sequence[Mapping[str, Any]]) -> list[Insert]:
    groups: dict[tuple[int, str, str, str], list[float]] = defaultdict(list)
    for row in stored:
        if row["state"] in ENDED:
            # A denied name is whatever a model made up, so those are counted together.
            outcome = "denied" if row["denied"] else "ok" if _succeeded(row) else "failed"
            outcome = "rejected" if row["state"] in ("rejected", "expired") else outcome
            tool = "" if row["denied"] else row["tool"]
            hour = row["started_at"] // times.HOUR * times.HOUR
            groups[hour, row["profile"], tool, outcome].append(row["duration_ms"] or 0)
    # One row for all connections would make each commit wait for the one before.
    writer = "" if db.dialect.name == "sqlite" else db.info.setdefault("writer", new_id())
    return [_add_up({key: (len(spans), sum(spans)) for key, spans in groups.items()}, writer)]


def _succeeded(row: Mapping[str, Any]) -> bool:
    """As the log's `failed` filter has it: an `ok` command or mail may still have gone wrong."""
    if not row["ok"] or row["tool"] not in ("bash", "bash_job", "email"):
        return bool(row["ok"])
    result = row["result"]
    return not _BAD_END.search(result if isinstance(result, Encoded) else json_text(result))


def _add_up(totals: Mapping[Any, tuple[int, float]], writer: str) -> Insert:
    names = (*_SERIES, "calls", "duration_ms", "writer")
    rows = [dict(zip(names, (*key, *totals[key], writer), strict=True)) for key in sorted(totals)]
    return Insert(call_counts, rows, _ADD_UP)


def merge_counts(db: Connection, before: int, limit: int) -> int:
    """Add up to `limit` of the connections' own counts of past hours to the common ones."""
    is_over = call_counts.c.hour < before - times.HOUR
    apart = select(*call_counts.primary_key).where(text("writer <> ''"), is_over).limit(limit)
    some = tuple_(*call_counts.primary_key).in_(apart.with_for_update(skip_locked=True))
    rows = db.execute(call_counts.delete().where(some).returning(call_counts)).all()
    totals: dict[Any, tuple[int, float]] = {}
    for row in rows:
        count, duration = totals.get(key := row[: len(_SERIES)], (0, 0))
        totals[key] = count + row.calls, duration + row.duration_ms
    insert_all(db, *_add_up(totals, writer=""))
    return len(rows)


def records(rows: Iterable[Any]) -> list[CallRecord]:
    return [CallRecord(**row._mapping) for row in rows]


def get(db: Connection, call_id: str, *, to_change: bool = False) -> CallRecord | None:
    if time_of(call_id) is None:
        return None
    query = _BY_ID.with_for_update() if to_change else _BY_ID
    return next(iter(records(db.execute(query, {"call_id": call_id}))), None)


def with_keys(db: Connection, keys: list[Key]) -> dict[Key, CallRecord]:
    wanted = [dict(zip(("profile", "owner", "key", "key_index"), key, strict=True)) for key in keys]
    ids = ids_matching(db, calls, wanted)
    found = records(db.execute(select(calls).where(calls.c.id.in_(ids)))) if ids else []
    return {record.whole_key: record for record in found}


def twins(db: Connection, record: CallRecord) -> list[CallRecord]:
    """The same call in the same conversation, where it is held or was approved and failed."""
    query = select(calls).where(
        *_ever_held(record.profile),
        calls.c.user_id == record.user_id,
        calls.c.state.in_([HELD, "done"]),
        calls.c.fingerprint == record.fingerprint,
        unindexed(calls.c.conversation) == record.conversation,
        calls.c.ok.is_not(True),
    )
    return records(db.execute(query.with_for_update()))


def held_tools(db: Connection, caller: Caller, but: str) -> Collection[tuple[str, str]]:
    """The tools and actions that wait for approval in the conversation, or else for the user."""
    query = select(calls.c.tool, calls.c.action, calls.c.ruling)
    query = query.where(*_held_by(Owner(caller.profile, caller.user)), calls.c.id != but)
    if caller.conversation is not None:
        is_same = unindexed(calls.c.conversation) == caller.conversation
        query = query.where(is_same, calls.c.user_id == caller.user)
    return {
        (tool, action)
        for *own, ruling in db.execute(query.distinct())
        for tool, action in [own, *(ruling or {}).get("judged_as", ())]
    }


def count_held(db: Connection, owner: Owner) -> int:
    return db.scalar(select(func.count()).where(*_held_by(owner))) or 0


def held_chars(db: Connection, owner: Owner) -> int:
    return db.scalar(select(func.sum(func.length(calls.c.arguments))).where(*_held_by(owner))) or 0


def long_bytes(db: Connection, owner: Owner) -> int:
    """The room that the owner's uncut arguments take in the log."""
    user = [] if owner.user is None else [calls.c.user_id == owner.user]
    long = calls.c.profile == owner.profile, calls.c.long_bytes.is_not(None)
    return int(db.scalar(select(func.sum(calls.c.long_bytes)).where(*long, *user)) or 0)


def _held_by(owner: Owner) -> list[ColumnElement[bool]]:
    user = [] if owner.user is None else [calls.c.user_id == owner.user]
    return [*_ever_held(owner.profile), *user, calls.c.state == HELD]


def _ever_held(profile: str) -> list[ColumnElement[bool]]:
    """The conditions that lead to the index `calls_held`."""
    return [
        calls.c.profile == profile,
        calls.c.held_until.is_not(None),
        calls.c.due_at > times.now(),
    ]


def ended_among(db: Connection, waiting: Mapping[str, int]) -> dict[str, int]:
    states = db.execute(select(calls.c.id, calls.c.state).where(calls.c.id.in_(list(waiting))))
    return {call_id: waiting[call_id] for call_id, state in states if state in ENDED}


def rewrite(db: Connection, ended: Sequence[CallRecord]) -> None:
    """Store ended calls again, to cut what they no longer need."""
    rows = [record.as_stored() for record in ended]
    changes = [{"call_id": row["id"], **{name: row[name] for name in _CUT}} for row in rows]
    db.execute(calls.update().where(calls.c.id == bindparam("call_id")), changes)


def renew(db: Connection, ids: Collection[str], until: int) -> None:
    running = (calls.c.id.in_(ids), calls.c.state == RUNNING)
    db.execute(calls.update().where(*running).values(due_at=until))


def due(db: Connection, states: Collection[str], limit: int) -> list[CallRecord]:
    query = select(calls).where(calls.c.state.in_(states), calls.c.due_at < times.now())
    return records(db.execute(query.limit(limit).with_for_update(skip_locked=True)))
