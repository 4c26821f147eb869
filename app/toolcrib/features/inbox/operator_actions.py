"""What the operator does about a message or a task. Each is one write."""

from typing import Any

from sqlalchemy import Connection

from toolcrib.core import times
from toolcrib.core.errors import RequestError
from toolcrib.db import paging as browse
from toolcrib.db.tables import messages, replies
from toolcrib.features.tasks import store as tasks


def mark_read(db: Connection, message_id: str) -> dict[str, Any]:
    unread = (messages.c.id == message_id, messages.c.status == "unread")
    db.execute(messages.update().where(*unread).values(status="read"))
    return _message(db, message_id)


def reply(db: Connection, message_id: str, body: str, approved: bool | None) -> dict[str, Any]:
    row = {"message_id": message_id, "body": body, "approved": approved, "at": times.now()}
    db.execute(replies.insert(), {"profile": _message(db, message_id)["from"], **row})
    db.execute(messages.update().where(messages.c.id == message_id).values(status="replied"))
    return _message(db, message_id)


def _message(db: Connection, message_id: str) -> dict[str, Any]:
    row = db.execute(messages.select().where(messages.c.id == message_id)).first()
    if row is None:
        raise RequestError(404, "NOT_FOUND", f"The inbox has no message '{message_id[:80]}'.")
    browse.add_replies(db, [shown := browse.message_view(row)])
    return shown


def retry(db: Connection, task_id: str) -> dict[str, Any]:
    """Queue a task again, with all of its attempts."""
    status = task(db, task_id)["status"]
    if status not in ("failed", "done") or (row := tasks.get(db, task_id)) is None:
        message = f"This task is {status}. Only one that is failed or done can be retried."
        raise RequestError(409, "CONFLICT", message)
    tasks.change(db, row, status="pending", attempt=0, result=None, done_at=None)
    return task(db, task_id)


def task(db: Connection, task_id: str) -> dict[str, Any]:
    if (row := tasks.get(db, task_id)) is None:
        raise RequestError(404, "NOT_FOUND", f"There is no task '{task_id[:80]}'.")
    return tasks.view(row)
