"""A user's rows, found by the column `user_id`, so that no new table can be forgotten."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, func, select, tuple_

from toolcrib.auth import audit, keys
from toolcrib.auth.erasures import BLANK_CALL
from toolcrib.calls import store as call_store
from toolcrib.calls.conversations import store as conversations
from toolcrib.calls.list_store import STORED_SIZE, first_ids
from toolcrib.calls.record import HELD, RUNNING
from toolcrib.db import files, tables
from toolcrib.db.rows import AnyRow, Rows
from toolcrib.db.tables import call_files, calls, memories, memory_versions, tasks

TABLES = {name: table for name, table in tables.metadata.tables.items() if "user_id" in table.c}
_BATCH_ROWS = 100
_BATCH_BYTES = 1_000_000


def rows(db: Connection, table: str, user: str) -> Iterator[dict[str, Any]]:
    """Calls and keys come as the operator's lists show them, which is without secrets."""
    found = TABLES[table]
    query = select(found).where(found.c.user_id == user).order_by(*found.primary_key)
    for row in db.execute(query.execution_options(yield_per=500)):
        if found is calls:
            yield call_store.records([row])[0].view()
        else:
            yield keys.view(row) if found is tables.keys else row._asdict()


def files_of_calls(db: Connection, user: str) -> Iterator[AnyRow]:
    theirs = select(calls.c.id).where(calls.c.user_id == user)
    query = files.WITH_CONTENT.where(call_files.c.call_id.in_(theirs))
    yield from db.execute(query.execution_options(yield_per=1))


def calls_that_ran(db: Connection, user: str) -> Rows:
    """Profile, tool, action and count, of the user's calls that succeeded, or may have."""
    kind = calls.c.profile, calls.c.tool, calls.c.action
    ran = calls.c.ok | calls.c.state.in_([RUNNING, "unknown"])
    query = select(*kind, func.count()).where(calls.c.user_id == user, ran)
    return db.execute(query.group_by(*kind)).all()


def shared_scopes(db: Connection, user: str) -> Rows:
    """Profile, tool, scope and count, of the user's calls that wrote to no user's memories."""
    kind = calls.c.profile, calls.c.tool, memories.c.scope
    query = select(*kind, func.count(calls.c.id.distinct())).where(
        calls.c.user_id == user,
        memory_versions.c.call_id == calls.c.id,
        memory_versions.c.user_id.is_(None),
        memories.c.id == memory_versions.c.id,
    )
    return db.execute(query.group_by(*kind)).all()


def tasks_for_others(db: Connection, user: str) -> Rows:
    """Sender, receiver and count. The receiver's calls, which hold the text, may name no user."""
    kind = tasks.c.sender, tasks.c.profile
    query = select(*kind, func.count()).where(tasks.c.user_id == user, kind[0] != kind[1])
    return db.execute(query.group_by(*kind)).all()


def erase(db: Connection, table: str, user: str) -> int:
    """Erase one small batch of the user's rows in a table, and return how many."""
    found = TABLES[table]
    some = (
        select(*found.primary_key).where(found.c.user_id == user).limit(_BATCH_ROWS).correlate(None)
    )
    if found is calls:
        return _blank_calls(db, first_ids(db, some, STORED_SIZE, _BATCH_BYTES))
    if found is tables.keys:
        return keys.revoke_where(db, found.c.id.in_(some))
    if found is tables.audit:
        return db.execute(found.update().where(found.c.seq.in_(some)), audit.ERASED).rowcount
    if found is tables.conversations:
        conversations.erase_user(db, user)
    count = 0
    if found is tables.events:  # by no key, as these may be given their numbers meanwhile
        count = db.execute(found.delete().where(found.c.user_id == user, found.c.seq < 0)).rowcount
    return count + db.execute(found.delete().where(tuple_(*found.primary_key).in_(some))).rowcount


def _blank_calls(db: Connection, ids: list[str]) -> int:
    """The rows stay, so that the log's counts hold. A held call can no longer be approved."""
    these = calls.update().where(calls.c.id.in_(ids))
    for was, becomes in ((HELD, "rejected"), (RUNNING, "unknown")):
        db.execute(these.where(calls.c.state == was), {"state": becomes, "ok": False})
    files.delete(db, ids)
    return db.execute(these, BLANK_CALL).rowcount
