"""Tasks as rows of the JSONL file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator
from sqlalchemy import Connection

from toolcrib.core.jsontext import as_text
from toolcrib.db.rows import (
    AnyRow,
    Count,
    IfValid,
    Instant,
    Line,
    Name,
    Word,
    add_missing,
    export_all,
)
from toolcrib.db.tables import tasks
from toolcrib.features.tasks.store import STATUSES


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


def save(db: Connection, lines: Sequence[TaskLine]) -> Counter[str]:
    tally = add_missing(db, tasks, lines)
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


def export(db: Connection) -> Iterator[dict[str, Any]]:
    return export_all(db, tasks, TaskLine)
