"""The task queues: `pending`, then `leased` or `done`, then `acknowledged` or `failed`."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field
from sqlalchemy import Connection, bindparam, select, union

from toolcrib.core import times
from toolcrib.core.jsontext import as_text
from toolcrib.core.profile import Tasks
from toolcrib.db import defer, insert_all
from toolcrib.db.rows import (
    AnyRow,
    Count,
    Instant,
    Line,
    Name,
    Rows,
    add_missing,
    export_all,
    new_id,
    newest_first,
)
from toolcrib.db.tables import tasks

TellOperator = Callable[..., object]
"""Sends an inbox message, in the transaction that it is given."""

MAX_CHARS = 50_000  # so that a task, or its result, fits in one reply
STATUSES = ("pending", "leased", "done", "acknowledged", "failed")

_OLDEST = (
    select(tasks.c.seq)
    .where(tasks.c.profile == bindparam("receiver"), tasks.c.status == "pending")
    .order_by(tasks.c.created_at, tasks.c.seq)
    .limit(1)
)
_CLAIM = (
    tasks.update()
    .where(tasks.c.seq == _OLDEST.scalar_subquery())
    .values(attempt=tasks.c.attempt + 1)
    .returning(tasks)
)
_OVERDUE = select(tasks).where(tasks.c.lease_expires_at < bindparam("now")).limit(500)
_BY_ID = select(tasks).where(tasks.c.id == bindparam("task_id"))
_CHANGE = tasks.update().where(tasks.c.seq == bindparam("at"))


class TaskLine(Line):
    always = ("done_at",)

    id: Name
    profile: Name
    status: Name = "pending"
    created_at: Instant
    done_at: Instant | None = None
    task: str
    acked_at: Instant | None = None
    sender: str | None = Field(None, alias="from", max_length=200)
    attempt: Count = 0
    result: Annotated[str | None, BeforeValidator(as_text)] = None

    @classmethod
    def export(cls, stored: AnyRow) -> dict[str, Any]:
        # The older runtime has no leases: there, an unfinished task must be one that waits.
        waiting = {"status": "pending", "done_at": None} if stored.lease_expires_at else {}
        return super().export(stored) | waiting


def add(db: Connection, profile: str, sender: str, task: str) -> str:
    task_id = new_id()
    row = {"id": task_id, "profile": profile, "sender": sender, "task": task}
    defer(db, _insert, {**row, "status": "pending", "attempt": 0, "created_at": times.now()})
    return task_id


def _insert(db: Connection, rows: list[dict[str, Any]]) -> None:
    insert_all(db, tasks, rows)


def claim(db: Connection, profile: str, rules: Tasks, tell: TellOperator) -> AnyRow | None:
    # Apart from the claim, since "pending or overdue" in one query uses neither index.
    requeue_overdue(db, tell)
    values = {
        "receiver": profile,
        "status": "leased" if rules.lease_seconds else "done",
        "done_at": times.now(),
        "lease_expires_at": times.after(rules.lease_seconds) if rules.lease_seconds else None,
        "max_attempts": rules.max_attempts,
    }
    return db.execute(_CLAIM, values).first()


def with_pending(db: Connection, waiting: Mapping[str, int]) -> dict[str, int]:
    """How many of each profile's callers would get a task. The others would claim in vain."""
    return {
        name: len(db.execute(_OLDEST.limit(most), {"receiver": name}).all())
        for name, most in waiting.items()
    }


def get(db: Connection, task_id: str) -> AnyRow | None:
    return db.execute(_BY_ID, {"task_id": task_id}).first()


def change(db: Connection, task: AnyRow, **values: Any) -> None:
    """Any change ends the lease, unless it names a new one."""
    db.execute(_CHANGE, {"at": task.seq, "lease_expires_at": None, **values})


def requeue(db: Connection, task: AnyRow, reason: str, tell: TellOperator) -> bool:
    """Put a task back, or fail it and tell the operator if it has had all its attempts."""
    if task.max_attempts is None or task.attempt < task.max_attempts:
        change(db, task, status="pending", done_at=None, result=reason)
        return True
    change(db, task, status="failed", result=reason)
    tell(
        db,
        task.profile,
        subject=f"Task {task.id} failed after {task.attempt} attempts",
        body=f"{reason[:2000]}\n\nThe task: {task.task[:2000]}",
        type="warning",
        priority="high",
        needs_approval=False,
    )
    return False


def requeue_overdue(db: Connection, tell: TellOperator) -> None:
    for task in db.execute(_OVERDUE, {"now": times.now()}).all():
        requeue(db, task, "The lease ran out.", tell)


def involving(db: Connection, profile: str, status: str | None, limit: int) -> Rows:
    """The newest tasks sent by or to a profile. Each index is read only as far as `limit`."""
    ranges = (
        newest_first(
            select(tasks.c.seq).where(side == profile, tasks.c.status == each), tasks, None
        )
        for side in (tasks.c.profile, tasks.c.sender)
        for each in ([status] if status else STATUSES)
    )
    found = union(*(select(query.limit(limit).subquery()) for query in ranges))
    query = newest_first(select(tasks).where(tasks.c.seq.in_(found)), tasks, None)
    return db.execute(query.limit(limit)).all()


def view(task: AnyRow) -> dict[str, Any]:
    return {
        "id": task.id,
        "task": task.task,
        "from": task.sender,
        "profile": task.profile,
        "status": task.status,
        "result": task.result,
        "created_at": times.iso(task.created_at),
        "attempt": task.attempt,
        "lease_expires_at": times.iso(task.lease_expires_at),
    }


def save(db: Connection, lines: Sequence[TaskLine]) -> Counter[str]:
    tally = add_missing(db, tasks, lines)
    # What the older runtime has since handed out must not be handed out here as well.
    untouched = (tasks.c.status == "pending", tasks.c.attempt == 0, tasks.c.original.is_not(None))
    for line in lines if tally["different"] else ():
        if line.status != "pending":
            update = tasks.update().where(tasks.c.id == line.id, *untouched)
            moved = db.execute(update, dict(line)).rowcount
            tally.update(updated=moved, different=-moved)
    return tally


def export(db: Connection) -> Iterator[dict[str, Any]]:
    return export_all(db, tasks, TaskLine)
