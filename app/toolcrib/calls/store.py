"""The `calls` table: the log, the idempotency record and the approval queue."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, bindparam, func, select, text

from toolcrib.auth import erasures, users
from toolcrib.calls.events import store as events
from toolcrib.core import times
from toolcrib.core.caller import Caller, Owner
from toolcrib.core.limits import LOG_CHARS, fit, fits, is_surely_longer
from toolcrib.core.secrets import redact, redact_fields
from toolcrib.db import defer, ids_matching, insert_all, insert_last
from toolcrib.db.columns import Encoded, json_text
from toolcrib.db.rows import random_tail
from toolcrib.db.tables import call_counts, calls, replies

HELD, RUNNING = "pending_approval", "running"
OPEN = (HELD, RUNNING)
ENDED = ("done", "rejected", "expired", "unknown")
REPEAT_WINDOW = times.DAY
Stored = dict[str, Any]
Key = tuple[str, str, str | None, int | None]

# Spelled as in its partial index, which SQLite would not use otherwise.
FAILED = text("NOT ok")

_ADD_UP = """ON CONFLICT (hour, profile, tool, outcome) DO UPDATE SET
    calls = call_counts.calls + excluded.calls,
    duration_ms = call_counts.duration_ms + excluded.duration_ms"""
_CHANGING = (
    *("state", "ok", "denied", "arguments", "result"),
    *("duration_ms", "due_at", "decided_by", "decided_at"),
    *("claims", "files", "structured", "ruling", "exposes", "approval"),
)
_CUT = ("key", "due_at", "arguments", "result", "structured", "claims", "approval")
_MOVE = calls.update().where(calls.c.id == bindparam("call_id"), calls.c.state == bindparam("was"))
_BY_ID = select(calls).where(calls.c.id == bindparam("call_id"))


def id_at(instant: int, tail: str = "") -> str:
    """An id starts with its time, so the primary key also serves for order, paging and age."""
    return f"{max(instant, 0):015x}{tail}"


def time_of(call_id: str) -> int | None:
    return int(call_id[:15], 16) if re.fullmatch("[0-9a-f]{24}", call_id) else None


def unindexed(column: Column[str]) -> ColumnElement[str]:
    """The same text, as an expression, so that the planner takes another column's index."""
    return column.concat("")


def for_log(value: Any) -> Any:
    """Cut, and with no secrets. The first cut only bounds the search for them."""
    if fits(value, LOG_CHARS):
        return redact(value)
    advice = "The log keeps 4 KB."
    return fit(redacted_cut(value, 4 * LOG_CHARS, advice), LOG_CHARS, advice)


def redacted_cut(value: Any, limit: int, advice: str) -> Any:
    cut = fit(value, limit, advice)
    # An object that lost its shape is text, where its fields are known only by their look.
    return redact(cut if type(cut) is type(value) else redact_fields(cut))


def _logged(value: Any) -> Any:
    """`for_log`, with one encoding for the many values that it would leave as they are."""
    is_small = value is not None and not is_surely_longer(value, LOG_CHARS)
    if is_small and len(text := json_text(value)) <= LOG_CHARS and redact(value) == value:
        return Encoded(text)
    return for_log(value)


@dataclass
class Entry:
    profile: str
    tool: str
    arguments: Any
    action: str = ""
    id: str = ""
    state: str = RUNNING
    ok: bool | None = None
    denied: bool = False
    result: Any = None
    repairs: list[str] | None = None
    burst_tick: int | None = None
    started_at: int = field(default_factory=times.now)
    duration_ms: float | None = None
    due_at: int | None = None
    """When its approval expires, its lease runs out or, once ended, no repeat can need it."""
    key: str | None = None
    key_index: int | None = None
    key_count: int | None = None
    """The idempotency key, this call's place in its batch, and that batch's size."""
    fingerprint: str | None = None
    held_until: int | None = None
    repeats: str | None = None
    """The held call that this one asked for again."""
    decided_by: str | None = None
    decided_at: int | None = None
    original: dict[str, Any] | None = None
    user_id: str | None = None
    owner: str = ""
    """The user, if idempotency keys are each user's own. Empty if the profile's share them."""
    conversation: str | None = None
    key_id: str | None = None
    claims: dict[str, Any] | None = None
    """A token's claims, kept only while the call is held: its rules may ask again."""
    trace_id: str | None = None
    span_id: str | None = None
    files: list[dict[str, Any]] | None = None
    """References to the result's files. `calls.files` has the bytes."""
    structured: Any = None
    ruling: dict[str, Any] | None = None
    """The rule that held or denied the call: its place in the profile, and its reason."""
    exposes: bool | None = None
    """Whether its reply exposes its conversation. None if no rule asked to keep track."""
    approval: dict[str, Any] | None = None
    """What only a held call has. `calls.approvals` explains the keys."""

    def __post_init__(self) -> None:
        self.id = self.id or id_at(self.started_at, random_tail())

    @property
    def whole_key(self) -> Key:
        return self.profile, self.owner, self.key, self.key_index

    @property
    def caller(self) -> Caller:
        return Caller(
            self.profile,
            self.user_id,
            conversation=self.conversation,
            key=self.key_id,
            claims=self.claims or {},
            bound=bool(self.owner),
        )

    @property
    def shown(self) -> str | None:
        return (self.approval or {}).get("shown")

    @property
    def asked(self) -> Any:
        """The agent's own arguments, if the approver edited them."""
        return (self.approval or {}).get("asked")

    @property
    def error(self) -> str | None:
        return (
            self.result.get("error") if self.ok is False and isinstance(self.result, dict) else None
        )

    @property
    def has_run(self) -> bool:
        """Whether its result may hold anything from its tool."""
        return self.state in ("done", "unknown") and not self.denied and self.exposes is not False

    @property
    def retryable(self) -> bool:
        """Whether it was approved, surely had no effect, and may be approved again."""
        if not (self.state == "done" and self.shown and self.due_at and self.error):
            return False
        return self.result.get("retryable") is True and (self.held_until or 0) > times.now()

    def ended(self, ok: bool, result: Any, state: str = "done") -> "Entry":
        now = times.now()
        asked_again = self.key is not None or self.held_until is not None
        # An approved call's time is its run, not its wait.
        duration = (now - (self.decided_at or self.started_at)) / 1000
        return replace(
            self,
            state=state,
            ok=ok,
            result=self._with_edit(result)
            if state == "done" and self.asked is not None
            else result,
            due_at=now + REPEAT_WINDOW if asked_again else None,
            duration_ms=duration if state == "done" else None,
        )

    def _with_edit(self, result: Any) -> dict[str, Any]:
        """The result itself tells of an edit, since it is all that a model gets on any route."""
        asked, ran = self.asked, for_log(self.arguments)
        if isinstance(asked, dict) and isinstance(ran, dict):
            same = {name for name in asked.keys() & ran.keys() if asked[name] == ran[name]}
            asked, ran = ({k: v for k, v in each.items() if k not in same} for each in (asked, ran))
        fields = result if isinstance(result, dict) else {"result": result}
        return {**fields, "edited_by_approver": {"asked": asked, "ran": ran}}

    def as_stored(self) -> Stored:
        """Arguments stay whole only while they may run, and a result while it may be asked for."""
        row = {**self.__dict__, "repairs": redact(self.repairs) if self.repairs else None}
        if self.state != HELD and not self.retryable:
            row["arguments"], row["claims"] = _logged(self.arguments), None
            row["approval"] = None if self.asked is None else {"asked": self.asked}
        if self.due_at is None:
            row["result"], row["structured"] = _logged(self.result), None
        return row

    def view(self, *, listed: bool = False) -> dict[str, Any]:
        """For the operator. In a list, an excerpt stands for long arguments."""
        approval, ruling = self.approval or {}, self.ruling or {}
        excerpt = approval.get("excerpt") if listed else None
        return {
            "call_id": self.id,
            "profile": self.profile,
            "user": self.user_id,
            "conversation": self.conversation,
            "key": self.key_id,
            "trace_id": self.trace_id,
            "tool": self.tool,
            "action": self.action or None,
            "arguments": excerpt or redact(self.arguments),
            "truncated": excerpt is not None,
            "asked_arguments": self.asked,
            "result": redact(self.result),
            "files": self.files or [],
            "ok": self.ok,
            "error": self.error,
            "state": self.state,
            "started_at": times.iso(self.started_at),
            "duration_ms": self.duration_ms,
            "repairs": self.repairs or [],
            "exposes": self.exposes,
            **{name: ruling.get(name) for name in ("rule", "when", "reason", "fault")},
            "preview": approval.get("preview"),
            "shown": self.shown,
            "held_again": self.state == HELD and approval.get("held_again", False),
            "retryable": self.retryable,
            "expires_at": times.iso(self.held_until),
            "decided_by": self.decided_by,
            "decided_at": times.iso(self.decided_at),
        }


def add(db: Connection, entry: Entry) -> None:
    """The transaction fails with Conflict if the entry's idempotency key is taken."""
    defer(db, _add_with_changes, entry.as_stored())


def _add_with_changes(db: Connection, rows: list[Stored]) -> None:
    """An erased user's call is refused, so that its change is rolled back with it."""
    erasures.refuse(db, rows)
    users.note(db, (row["user_id"] for row in rows if row["user_id"]))
    insert_last(db, calls, rows)
    _count(db, rows)


def add_all(db: Connection, given: list[Stored]) -> None:
    rows = erasures.screen(db, given)
    insert_all(db, calls, rows)
    _count(db, rows)


def move(db: Connection, entry: Entry, was: Collection[str]) -> None:
    """Store an entry's new state, if the stored one is still among those expected."""
    row = entry.as_stored()
    if erasures.overtook(db, row):
        return
    changes = {name: row[name] for name in _CHANGING}
    for state in was:
        if db.execute(_MOVE, {"call_id": entry.id, "was": state, **changes}).rowcount:
            break
    else:
        return
    if state not in ENDED:  # a call that was given up as unknown has been counted
        defer(db, _count, row)
    if entry.held_until is not None and entry.state in ENDED:
        reply = {"profile": entry.profile, "user_id": entry.user_id, "call_id": entry.id}
        db.execute(replies.insert(), {**reply, "at": times.now()})
        events.add(db, "call_ended", entry.caller, entry.id, state=entry.state, ok=entry.ok)


def finish(db: Connection, entry: Entry) -> None:
    """A call's real end counts even after it was given up as unknown."""
    move(db, entry, was=[RUNNING, "unknown"])


def _count(db: Connection, stored: Sequence[Mapping[str, Any]]) -> None:
    groups: dict[tuple[int, str, str, str], list[float]] = defaultdict(list)
    for row in stored:
        if row["state"] in ENDED:
            # A denied name is whatever a model made up, so those are counted together.
            outcome = "denied" if row["denied"] else "ok" if row["ok"] else "failed"
            outcome = "rejected" if row["state"] in ("rejected", "expired") else outcome
            tool = "" if row["denied"] else row["tool"]
            hour = row["started_at"] // times.HOUR * times.HOUR
            groups[hour, row["profile"], tool, outcome].append(row["duration_ms"] or 0)
    names = call_counts.c.keys()
    rows = ((*group, len(spans), sum(spans)) for group, spans in groups.items())
    insert_last(db, call_counts, [dict(zip(names, row, strict=True)) for row in rows], _ADD_UP)


def entries(rows: Iterable[Any]) -> list[Entry]:
    return [Entry(**row._mapping) for row in rows]


def get(db: Connection, call_id: str) -> Entry | None:
    if time_of(call_id) is None:
        return None
    return next(iter(entries(db.execute(_BY_ID, {"call_id": call_id}))), None)


def with_keys(db: Connection, keys: list[Key]) -> dict[Key, Entry]:
    wanted = [dict(zip(("profile", "owner", "key", "key_index"), key, strict=True)) for key in keys]
    ids = ids_matching(db, calls, wanted)
    found = entries(db.execute(select(calls).where(calls.c.id.in_(ids)))) if ids else []
    return {entry.whole_key: entry for entry in found}


def twins(db: Connection, entry: Entry) -> list[Entry]:
    """The same call in the same conversation, where it is held or was approved and failed."""
    query = select(calls).where(
        *_ever_held(entry.profile),
        calls.c.user_id == entry.user_id,
        calls.c.state.in_([HELD, "done"]),
        calls.c.fingerprint == entry.fingerprint,
        unindexed(calls.c.conversation) == entry.conversation,
        calls.c.ok.is_not(True),
    )
    return entries(db.execute(query))


def count_held(db: Connection, owner: Owner) -> int:
    return db.scalar(select(func.count()).where(*_held_by(owner))) or 0


def held_chars(db: Connection, owner: Owner) -> int:
    return db.scalar(select(func.sum(func.length(calls.c.arguments))).where(*_held_by(owner))) or 0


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


def rewrite(db: Connection, ended: Sequence[Entry]) -> None:
    """Store ended calls again, to cut what they no longer need."""
    rows = [entry.as_stored() for entry in ended]
    changes = [{"call_id": row["id"], **{name: row[name] for name in _CUT}} for row in rows]
    db.execute(calls.update().where(calls.c.id == bindparam("call_id")), changes)


def renew(db: Connection, ids: Collection[str], until: int) -> None:
    running = (calls.c.id.in_(ids), calls.c.state == RUNNING)
    db.execute(calls.update().where(*running).values(due_at=until))


def due(db: Connection, states: Collection[str], limit: int) -> list[Entry]:
    query = select(calls).where(calls.c.state.in_(states), calls.c.due_at < times.now())
    return entries(db.execute(query.limit(limit)))
