"""The four kinds of JSONL file, and how the rows of each go into the database and out of it."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    StringConstraints,
    model_validator,
)
from sqlalchemy import Connection, Table, select

from toolcrib.calls import store as call_store
from toolcrib.calls.record import CallRecord, id_at, time_of
from toolcrib.core import times
from toolcrib.core.jsontext import as_text
from toolcrib.db import insert_all
from toolcrib.db.rows import AnyRow, Count, IfValid, Instant, Line, Name, digest
from toolcrib.db.tables import calls, messages, tasks
from toolcrib.features.memory import store as memories
from toolcrib.features.tasks.store import STATUSES

Lowered = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]
Word = Annotated[Name, AfterValidator(lambda name: name.strip().lower() or name)]
"""A status or a profile's id, which people type in any case."""


@dataclass(frozen=True)
class Format:
    name: str
    path: str
    keys: frozenset[str]
    """The keys that identify a row as being of this format."""
    line: type[Line]
    save: Callable[[Connection, Sequence[Any]], Counter[str]]
    export: Callable[[Connection], Iterator[dict[str, Any]]]
    assign_ids: Callable[[Iterable[Any]], Iterator[Any]] = iter
    user_of: Callable[[Any], str | None] = attrgetter("user_id")


def _add_missing(table: Table, db: Connection, lines: Sequence[Line]) -> Counter[str]:
    """Store the lines whose ids are new. A stored row may have changed since, so it stays."""
    rows = [dict(line) for line in lines]
    stored = db.execute(select(table).where(table.c.id.in_([row["id"] for row in rows])))
    known = {row.id: [row.original, lines[0].export(row)] for row in stored}
    tally: Counter[str] = Counter()
    new = []
    for row in rows:
        if row["id"] in known:
            tally["known" if row["original"] in known[row["id"]] else "different"] += 1
        else:
            known[row["id"]] = [row["original"]]
            new.append(row)
    insert_all(db, table, new)
    return tally + Counter(added=len(new))


def _export_all(table: Table, kind: type[Line], db: Connection) -> Iterator[dict[str, Any]]:
    rows = db.execute(select(table).order_by(table.c.seq).execution_options(yield_per=1000))
    return map(kind.export, rows)


class TaskLine(Line):
    always = ("done_at",)

    id: Name
    profile: Word
    status: Word = "pending"
    created_at: Instant
    done_at: Instant | None = None
    task: str
    acked_at: Instant | None = None
    sender: str | None = Field(None, alias="from", max_length=200)
    attempt: Count = 0
    result: Annotated[str | None, BeforeValidator(as_text)] = None
    user_id: Annotated[Name | None, IfValid] = Field(None, alias="user")
    conversation: Annotated[Name | None, IfValid] = None
    due_at: Annotated[Instant | None, IfValid] = None
    repeat: Annotated[str | None, IfValid] = None
    timezone: Annotated[Name | None, IfValid] = None
    schedule_id: Annotated[Name | None, IfValid] = None

    @model_validator(mode="after")
    def _due_only_if_scheduled(self) -> Self:
        if self.status != "scheduled":
            self.due_at = None
        return self

    @classmethod
    def export(cls, stored: AnyRow) -> dict[str, Any]:
        # The older runtime has no leases: there, an unfinished task must be one that waits.
        waiting = {"status": "pending", "done_at": None} if stored.lease_expires_at else {}
        return super().export(stored) | waiting


def _save_tasks(db: Connection, lines: Sequence[TaskLine]) -> Counter[str]:
    tally = _add_missing(tasks, db, lines)
    # What the older runtime has since handed out must not be handed out here as well.
    untouched = (tasks.c.status == "pending", tasks.c.attempt == 0, tasks.c.original.is_not(None))
    for line in lines if tally["different"] else ():
        if line.status not in ("pending", "scheduled"):
            same = (tasks.c.id == line.id, tasks.c.user_id == line.user_id)
            moved = db.execute(tasks.update().where(*same, *untouched), dict(line)).rowcount
            tally.update(updated=moved, different=-moved)
    return tally + Counter(stuck=sum(map(_is_stuck, lines)))


def _is_stuck(line: TaskLine) -> bool:
    return line.status not in STATUSES or (line.status == "scheduled" and line.due_at is None)


class MessageLine(Line):
    always = ("from", "body", "needs_approval")

    id: Name
    sender: Lowered = Field("", alias="from", max_length=200)
    type: str = "message"
    priority: Lowered = "normal"
    subject: str
    body: str = ""
    needs_approval: bool = False
    status: Word = "unread"
    created_at: Instant
    user_id: Annotated[Name | None, IfValid] = Field(None, alias="user")
    conversation: Annotated[Name | None, IfValid] = None
    approved: Annotated[StrictBool | None, IfValid] = None


class DenialLine(Line):
    profile: str = Field("", max_length=200)
    requested_capability: str = Field(max_length=200)
    timestamp: Instant
    tool_args: Any = None
    denial_payload: Any = None
    call_id: str = ""
    user_id: Annotated[Name | None, IfValid] = Field(None, alias="user")


def _with_ids(lines: Iterable[DenialLine]) -> Iterator[DenialLine]:
    """Identical rows are separate events, so an id comes from a row and its count in the file."""
    # The counts are kept in a scratch database on disk, as a file may be of any length.
    with closing(sqlite3.connect("", check_same_thread=False)) as scratch:
        scratch.execute("CREATE TABLE seen (row TEXT PRIMARY KEY, n INTEGER)")
        count = "INSERT INTO seen VALUES (?, 1) ON CONFLICT DO UPDATE SET n = n + 1 RETURNING n"
        for line in lines:
            if time_of(line.call_id) is None:
                mark = digest(line.original)
                nth = scratch.execute(count, [mark]).fetchone()
                line.call_id = id_at(line.timestamp, digest([mark, nth])[:9])
            yield line


def _save_denials(db: Connection, lines: Sequence[DenialLine]) -> Counter[str]:
    new = {line.call_id: line for line in lines}
    for known in db.scalars(select(calls.c.id).where(calls.c.id.in_(new))).all():
        del new[known]
    if new:
        call_store.add_all(db, [_record(line).as_stored() for line in new.values()])
    return Counter(added=len(new), known=len(lines) - len(new))


def _record(line: DenialLine) -> CallRecord:
    return CallRecord(
        line.profile,
        line.requested_capability,
        line.tool_args,
        id=line.call_id,
        state="done",
        ok=False,
        denied=True,
        result=line.denial_payload,
        started_at=line.timestamp,
        original=line.original,
        user_id=line.user_id,
    )


def _export_denials(db: Connection) -> Iterator[dict[str, Any]]:
    query = select(calls).where(call_store.FAILED, calls.c.denied).order_by(calls.c.id)
    for call in db.execute(query.execution_options(yield_per=1000)):
        # An erased user's call has no result.
        yield call.original or {
            "type": "boundary_request",
            "profile": call.profile,
            "tick_index": call.burst_tick,
            "requested_capability": (call.result or {}).get("tool", call.tool),
            "reason": "Not on the allowlist.",
            "risk_level": "med",
            "proposed_limits": {},
            "timestamp": times.iso(call.started_at),
            "tool_args": call.arguments,
            "denial_payload": call.result,
            "call_id": call.id,
            **({"user": call.user_id} if call.user_id else {}),
        }


FORMATS = [
    Format(
        "tasks",
        "data/shared/task_inbox.jsonl",
        frozenset({"id", "profile", "task"}),
        TaskLine,
        _save_tasks,
        partial(_export_all, tasks, TaskLine),
    ),
    Format(
        "inbox",
        "data/shared/creator_inbox.jsonl",
        frozenset({"id", "from", "subject"}),
        MessageLine,
        partial(_add_missing, messages),
        partial(_export_all, messages, MessageLine),
    ),
    Format(
        "memories",
        "data/memory/vault.jsonl",
        frozenset({"id", "scope", "text"}),
        memories.MemoryLine,
        memories.save,
        memories.export,
        user_of=lambda line: line.place.user,
    ),
    Format(
        "boundary_events",
        "data/shared/boundary_events.jsonl",
        frozenset({"requested_capability", "timestamp"}),
        DenialLine,
        _save_denials,
        _export_denials,
        _with_ids,
    ),
]


def recognise(rows: Sequence[dict[str, Any]], file_name: str) -> Format | None:
    """The format that most of these rows have. Files get renamed, so the name is a fallback."""
    for each in FORMATS:
        if rows and 2 * sum(each.keys <= row.keys() for row in rows) >= len(rows):
            return each
    return next((each for each in FORMATS if each.path.endswith(f"/{file_name.lower()}")), None)
