"""The task queues.

A task is `scheduled` or `pending`, then `leased` or `done`, and ends as `acknowledged`, `failed`
or `cancelled`. A repeating one stays `scheduled`, and adds a pending task at each firing.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, get_args

from sqlalchemy import BigInteger, ColumnElement, Connection, bindparam, func, select, text, union

from toolcrib.calls.events import store as events
from toolcrib.core import times
from toolcrib.core.caller import Caller, Owner
from toolcrib.core.errors import ToolError
from toolcrib.core.limits import PAGE_CHARS
from toolcrib.core.profile import Profile, Tasks
from toolcrib.db import Insert, defer, insert_all, lock_owner
from toolcrib.db.columns import AnyText
from toolcrib.db.paging import Page, matching, newest_first, newest_page
from toolcrib.db.rows import AnyRow, AnySelect, Rows, new_id, total_bytes
from toolcrib.db.tables import tasks
from toolcrib.features.tasks.timing import Schedule, next_firing

TellOperator = Callable[..., object]
"""Sends an inbox message, in the transaction that it is given."""

MAX_CHARS = 50_000  # so that a task, or its result, fits in one reply
Status = Literal["pending", "leased", "done", "acknowledged", "failed", "scheduled", "cancelled"]
STATUSES: tuple[str, ...] = get_args(Status)
ENDED = ("acknowledged", "failed", "cancelled")
OPERATOR = "operator"
"""The sender of the operator's tasks."""
_PROFILE_NAMED_OPERATOR = "profile:operator"
MOST_COUNTED = 100_000
_BATCH = 100


def _unlocked(query: AnySelect) -> AnySelect:
    """Lock the rows, and pass over those that another transaction is changing."""
    return query.with_for_update(skip_locked=True).correlate(None)


_PENDING = tasks.c.status == "pending"
_BY_ID = select(tasks).where(tasks.c.id == bindparam("task_id"))
_LOCKED = _BY_ID.with_for_update()
_CHANGE = tasks.update().where(tasks.c.seq == bindparam("at"))
_OVERDUE = select(tasks).where(tasks.c.lease_expires_at < bindparam("now")).limit(_BATCH)
_DUE = select(tasks).where(tasks.c.due_at <= bindparam("now")).order_by(tasks.c.due_at)
_ANY_DUE = select(_OVERDUE.exists() | _DUE.exists())
_QUEUE = select(tasks.c.created_at, tasks.c.seq).where(tasks.c.profile == bindparam("to"), _PENDING)
_IN_ORDER = (tasks.c.created_at, tasks.c.seq)
# PostgreSQL takes the order from the index only if it names the column that is null.
_OF_USER = {
    "any": _QUEUE.order_by(*_IN_ORDER),
    "one": _QUEUE.filter_by(user_id=bindparam("user")).order_by(*_IN_ORDER),
    "none": _QUEUE.filter_by(user_id=None).order_by(tasks.c.user_id, *_IN_ORDER),
}
_FIRST = {whose: queue.limit(1) for whose, queue in _OF_USER.items()}
_CLAIM = {
    whose: tasks.update()
    .where(tasks.c.seq == _unlocked(first.with_only_columns(tasks.c.seq)).scalar_subquery())
    .values(attempt=tasks.c.attempt + 1)
    .returning(tasks)
    for whose, first in _FIRST.items()
}
# A loose index scan: it jumps from queue to queue, where GROUP BY would read every task.
_QUEUES = text("""
    WITH RECURSIVE
    receivers (profile) AS (
        SELECT min(profile) FROM tasks
        UNION ALL
        SELECT (SELECT min(profile) FROM tasks WHERE profile > r.profile)
        FROM receivers r WHERE profile IS NOT NULL),
    queues (profile, status) AS (
        SELECT profile, (SELECT min(status) FROM tasks WHERE profile = r.profile) FROM receivers r
        UNION ALL
        SELECT profile,
               (SELECT min(status) FROM tasks WHERE profile = q.profile AND status > q.status)
        FROM queues q WHERE status IS NOT NULL)
    SELECT profile, status, (
        SELECT count(*) FROM (
            SELECT 1 FROM tasks WHERE profile = q.profile AND status = q.status LIMIT :most
        ) AS first) AS count
    FROM queues q WHERE status IS NOT NULL
""").columns(profile=AnyText, status=AnyText, count=BigInteger)


class Draft(NamedTuple):
    """A task that is about to be added."""

    profile: str
    sender: str | None
    task: str
    user_id: str | None = None
    conversation: str | None = None
    group_id: str | None = None

    def row(self, status: str) -> dict[str, Any]:
        start = {"id": new_id(), "status": status, "attempt": 0, "created_at": times.now()}
        return start | self._asdict()


class TaskAccess(NamedTuple):
    """Whose tasks a caller sees."""

    profile: str
    users: tuple[str | None, ...]
    """None stands for the tasks of no user. Empty, for a caller that names none, means all."""

    @classmethod
    def of(cls, profile: Profile, user: str | None) -> "TaskAccess":
        if profile.per_user:
            return cls(profile.id, (user,))
        return cls(profile.id, () if user is None else (user, None))

    def sees(self, task: AnyRow) -> bool:
        involved = task.profile == self.profile or task.sender == sender_name(self.profile)
        return involved and (not self.users or task.user_id in self.users)


def sender_name(profile: str) -> str:
    """A profile's name as a task's sender. No profile can pass for the operator."""
    return _PROFILE_NAMED_OPERATOR if profile == OPERATOR else profile


def _sending_profile(sender: str | None) -> str | None:
    return {OPERATOR: None, _PROFILE_NAMED_OPERATOR: OPERATOR}.get(sender or OPERATOR, sender)


def add(db: Connection, draft: Draft) -> str:
    """Add a task that is pending at once."""
    defer(db, _insert, row := draft.row("pending"))
    _announce(db, "task_ready", draft.profile, row)
    return str(row["id"])


def add_scheduled(db: Connection, draft: Draft, schedule: Schedule, limit: int, **more: Any) -> str:
    """Add a task for later. The receiver may have `limit` scheduled tasks for each user."""
    lock_owner(db, Owner(draft.profile, draft.user_id), "schedules")
    theirs = {"user_id": draft.user_id, "profile": draft.profile, "status": "scheduled"}
    if db.scalars(select(func.count()).select_from(tasks).filter_by(**theirs)).one() >= limit:
        problem = f"{limit} tasks are scheduled already (tool_config.task_inbox.max_scheduled)."
        raise ToolError("CONFLICT", f"{problem} Cancel one first.")
    insert_all(db, tasks, [row := draft.row("scheduled") | schedule._asdict() | more])
    return str(row["id"])


def _insert(db: Connection, rows: list[dict[str, Any]]) -> list[Insert]:
    return [Insert(tasks, rows)]


def _announce(
    db: Connection, kind: events.Kind, profile: str, task: Mapping[Any, Any], **details: Any
) -> None:
    # The conversation is the sender's, and means nothing to another profile.
    conversation = task["conversation"] if task["sender"] == sender_name(profile) else None
    caller = Caller(profile, task["user_id"], group=task["group_id"], conversation=conversation)
    events.add(db, kind, caller, task["id"], receiver=task["profile"], **details)


def get(db: Connection, task_id: str, *, to_change: bool = False) -> AnyRow | None:
    return db.execute(_LOCKED if to_change else _BY_ID, {"task_id": task_id}).first()


def claim(db: Connection, access: TaskAccess, rules: Tasks) -> AnyRow | None:
    """Hand out the oldest pending task."""
    queues = ["none" if user is None else "one" for user in access.users] or ["any"]
    whose = {"to": access.profile, "user": next(iter(access.users), None)}
    if len(queues) > 1:
        heads = [(*row, each) for each in queues for row in db.execute(_FIRST[each], whose)]
        queues = [each for *_, each in sorted(heads)]
    values = {
        "status": "leased" if rules.lease_seconds else "done",
        "done_at": times.now(),
        "lease_expires_at": times.after(rules.lease_seconds) if rules.lease_seconds else None,
        "max_attempts": rules.max_attempts,
    }
    for each in queues:
        bound = whose if each == "one" else {"to": access.profile}
        if task := db.execute(_CLAIM[each], values | bound).first():
            return task
    return None


def with_pending(db: Connection, waiting: Mapping[TaskAccess, int]) -> dict[TaskAccess, int]:
    """How many of each caller's long polls would get a task. The others would claim in vain."""
    users: dict[str, set[str | None]] = defaultdict(set)
    for access in waiting:
        users[access.profile].update(access.users)
    pending: Counter[tuple[str, str | None]] = Counter()
    for profile, named in users.items():
        query = select(tasks.c.user_id, func.count()).where(tasks.c.profile == profile, _PENDING)
        wanted: list[ColumnElement[bool]] = [tasks.c.user_id.in_(named - {None})] if named else []
        for whose in wanted + ([tasks.c.user_id.is_(None)] if None in named else []):
            for user, count in db.execute(query.where(whose).group_by(tasks.c.user_id)):
                pending[profile, user] = count
    return {
        access: sum(pending[access.profile, user] for user in access.users)
        if access.users
        else len(db.execute(_QUEUE.limit(most), {"to": access.profile}).all())
        for access, most in waiting.items()
    }


def change(db: Connection, task: AnyRow, **values: Any) -> None:
    """Update a task, with the event of its new status. Its lease and schedule end, unless named."""
    if values.get("status") in ("failed", "cancelled"):
        values["done_at"] = times.now()  # retention counts from then
    db.execute(_CHANGE, {"at": task.seq, "lease_expires_at": None, "due_at": None, **values})
    if (status := values.get("status", task.status)) == task.status:
        return
    if status == "pending":
        _announce(db, "task_ready", task.profile, task._asdict())
    elif status in ENDED:
        for profile in dict.fromkeys([task.profile, _sending_profile(task.sender) or task.profile]):
            _announce(db, "task_ended", profile, task._asdict(), status=status)


def cancel(db: Connection, task: AnyRow) -> bool:
    """Cancel a task and its pending firing. Returns False if it is too late."""
    if task.status in ("scheduled", "pending"):
        firings = select(tasks).where(tasks.c.schedule_id == task.id, _PENDING).with_for_update()
        for each in [task, *db.execute(firings)]:
            change(db, each, status="cancelled")
    return task.status in ("scheduled", "pending", "cancelled")


def requeue(db: Connection, task: AnyRow, reason: str, tell: TellOperator) -> bool:
    """Put a task back, or fail it and tell the operator if it has had all its attempts."""
    if task.max_attempts is None or task.attempt < task.max_attempts:
        change(db, task, status="pending", done_at=None, result=reason)
        return True
    _give_up(db, task, f"failed after {task.attempt} attempts", reason, tell)
    return False


def _give_up(db: Connection, task: AnyRow, what: str, reason: str, tell: TellOperator) -> None:
    change(db, task, status="failed", result=reason)
    tell(
        db,
        Caller(task.profile, task.user_id),
        subject=f"Task {task.id} {what}",
        body=f"{reason[:2000]}\n\nThe task: {task.task[:2000]}",
        type="warning",
        priority="high",
        needs_approval=False,
    )


def any_due(db: Connection) -> bool:
    """Whether `advance` has anything to do."""
    return bool(db.scalar(_ANY_DUE, {"now": times.now()}))


def advance(db: Connection, tell: TellOperator) -> bool:
    """Requeue a batch of the tasks whose lease has run out, and fire a batch of those now due.

    Returns whether it found any.
    """
    if not any_due(db):
        return False
    now = times.now()
    for task in (overdue := db.execute(_unlocked(_OVERDUE), {"now": now}).all()):
        requeue(db, task, "The lease ran out.", tell)
    due = db.execute(_unlocked(_DUE.limit(_BATCH)), {"now": now}).all()
    still_pending = pending_firings(db, [task.id for task in due])
    for task in due:
        try:
            again = task.repeat and next_firing(task.repeat, task.timezone or "UTC", now)
        except (ValueError, LookupError, OSError) as error:  # imported, or its zone is gone
            _give_up(db, task, "cannot repeat", str(error), tell)
            continue
        if task.script:  # `watches` runs it, unless its last firing has not ended
            change(db, task, due_at=again, call_id=task.call_id or "")
        elif not again:
            change(db, task, status="pending")
        else:
            change(db, task, due_at=again)
            if task.id not in still_pending:
                add_firing(db, task, task.task)
    return bool(overdue or due)


def pending_firings(db: Connection, task_ids: list[str]) -> set[str]:
    """Those of these scheduled tasks whose last firing has not been taken."""
    firings = select(tasks.c.schedule_id).where(tasks.c.schedule_id.in_(task_ids), _PENDING)
    return set(db.scalars(firings))


def add_firing(db: Connection, task: AnyRow, body: str) -> None:
    draft = Draft(task.profile, task.sender, body, task.user_id, task.conversation, task.group_id)
    # Not deferred: a claim in this same transaction must find it.
    insert_all(db, tasks, [row := draft.row("pending") | {"schedule_id": task.id}])
    _announce(db, "task_ready", task.profile, row)


def stop_timers(db: Connection, user: str) -> None:
    """Stop a user's schedules and leases, so that none adds an event during their erasure."""
    is_timed = tasks.c.status.in_(["scheduled", "leased"])
    update = tasks.update().where(tasks.c.user_id == user, is_timed)
    db.execute(update.values(due_at=None, lease_expires_at=None, call_id=None))


def involving(db: Connection, access: TaskAccess, status: str | None, limit: int) -> Rows:
    """The newest tasks sent by or to a caller, up to `limit` or until they overfill a result."""
    sides = (tasks.c.profile == access.profile, tasks.c.sender == sender_name(access.profile))
    whose: list[AnySelect] = [select(tasks.c.seq).where(tasks.c.user_id == u) for u in access.users]
    ranges = (
        newest_first(query.where(side, tasks.c.status == each), tasks, None)
        for query in whose or [select(tasks.c.seq)]
        for side in sides
        for each in ([status] if status else STATUSES)
    )
    found = union(*(select(query.limit(limit).subquery()) for query in ranges))
    size = func.length(tasks.c.task) + func.coalesce(func.length(tasks.c.result), 0)
    sizes = newest_first(select(tasks.c.seq, size).where(tasks.c.seq.in_(found)), tasks, None)
    seqs, chars = [], 0
    for seq, own_chars in db.execute(sizes.limit(limit)).all():
        seqs.append(seq)
        if chars > PAGE_CHARS:
            break
        chars += own_chars
    return db.execute(newest_first(select(tasks).where(tasks.c.seq.in_(seqs)), tasks, None)).all()


def stored_bytes(db: Connection, owner: Owner) -> int:
    """The size of the tasks that a user has sent or got as this profile."""
    involved = (tasks.c.profile == owner.profile) | (tasks.c.sender == sender_name(owner.profile))
    texts = [tasks.c.task, tasks.c.result, tasks.c.script]
    return total_bytes(db, texts, tasks.c.user_id == owner.user, involved)


def queues(db: Connection, most: int = MOST_COUNTED) -> dict[str, dict[str, int]]:
    """How many tasks each profile has in each status. Counting stops at `most`."""
    counts: dict[str, dict[str, int]] = {}
    for profile, status, count in db.execute(_QUEUES, {"most": most}):
        counts.setdefault(profile, {})[status] = count
    return counts


def listed(db: Connection, /, cursor: str | None, limit: int, **only: str | None) -> Page:
    """The operator's list, of this `profile`, `status`, `user` and `group`."""
    # With every queue named, SQLite reads each one's index only as far as the page needs.
    known = queues(db, most=0)
    statuses = {status for each in known.values() for status in each}
    query = select(tasks).where(
        tasks.c.profile.in_([only["profile"]] if only["profile"] else known),
        tasks.c.status.in_([only["status"]] if only["status"] else statuses),
    )
    query = matching(query, user_id=only["user"], group_id=only["group"])
    return newest_page(db, tasks, query, cursor, limit, view)


def prune(db: Connection, before: int, limit: int) -> int:
    """Delete tasks that ended before this instant. Imported ones stay, as in the call log."""
    ended = select(tasks.c.seq).where(
        tasks.c.profile.in_(queues(db, most=0)),
        tasks.c.status.in_(["done", *ENDED]),
        tasks.c.created_at < before,
        func.coalesce(tasks.c.acked_at, tasks.c.done_at, 0) < before,
        tasks.c.original.is_(None),
    )
    some = ended.limit(limit).with_for_update(skip_locked=True)  # one may be being retried
    return db.execute(tasks.delete().where(tasks.c.seq.in_(some))).rowcount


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
        "user": task.user_id,
        "group": task.group_id,
        "due_at": times.iso(task.due_at),
        "repeat": task.repeat,
        "timezone": task.timezone,
        "schedule_id": task.schedule_id,
        "script": task.script and task.script["code"],
    }
