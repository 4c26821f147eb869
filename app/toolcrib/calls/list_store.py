"""Pages of the log and of the approval queue."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Text,
    case,
    exists,
    func,
    or_,
    select,
    type_coerce,
)

from toolcrib.calls.record import HELD, REPEAT_WINDOW, CallRecord, id_at, time_of
from toolcrib.calls.store import FAILED, records, unindexed
from toolcrib.core import times
from toolcrib.core.limits import RESULT_CHARS
from toolcrib.db.columns import Json, json_text
from toolcrib.db.paging import bad_cursor, read_cursor
from toolcrib.db.tables import call_files, calls, file_contents, replies

Approvals = Literal["waiting", "failed", "decided"]

SEARCHED_ROWS = 10_000
"""A text search reads at most this many rows for one page, and `next` goes on after them."""
PAGE_BYTES = 10_000_000
"""A page of large calls ends early, at this size. 1,000 calls as the log cuts them are smaller."""

_SHORT_ARGUMENTS = case(
    (func.length(calls.c.arguments) > RESULT_CHARS, '{"truncated":"Too long for a list."}'),
    else_=type_coerce(calls.c.arguments, Text),
)
LISTED = select(
    *(column for column in calls.c if column.name not in ("arguments", "structured", "original")),
    type_coerce(_SHORT_ARGUMENTS, Json).label("arguments"),
)
"""Calls without their long arguments, of which `CallRecord.view(listed=True)` shows an excerpt."""


def _length(*texts: ColumnElement[Any]) -> ColumnElement[int]:
    first, *rest = (func.coalesce(func.length(text), 0) for text in texts)
    return sum(rest, first)


_LISTED_SIZE = _length(_SHORT_ARGUMENTS, calls.c.result, calls.c.approval)
TEXT_SIZE = _length(calls.c.arguments, calls.c.result, calls.c.structured, calls.c.approval)
STORED_SIZE = TEXT_SIZE + (
    select(func.coalesce(func.sum(file_contents.c.size), 0))
    .where(call_files.c.call_id == calls.c.id, call_files.c.content_id == file_contents.c.id)
    .scalar_subquery()
)
"""A call's text and its files."""


def _has(column: ColumnElement[Any], text: str) -> ColumnElement[bool]:
    return func.coalesce(type_coerce(column, Text), "").contains(text, autoescape=True)


# Calls that are `ok` for the model, though they did not do what they were made for.
_EXITED_BADLY = _has(calls.c.result, '"timed_out":true') | (
    _has(calls.c.result, '"exit_code":')
    & ~_has(calls.c.result, '"exit_code":0')
    & ~_has(calls.c.result, '"exit_code":null')
)
_WENT_WRONG = (
    (calls.c.tool == "bash") & _EXITED_BADLY,
    (calls.c.tool == "bash_job") & _EXITED_BADLY,
    (calls.c.tool == "email") & _has(calls.c.result, '"status":"partial"'),
)


def first_ids(db: Connection, ids: Select[str], size: ColumnElement[int], limit: int) -> list[str]:
    """The query's first ids, up to and including the one whose `size` takes them past `limit`."""
    found = []
    with db.execute(ids.add_columns(size)) as rows:
        for call_id, taken in rows:
            found.append(call_id)
            if (limit := limit - taken) < 0:
                break
    return found


@dataclass
class Filter:
    limit: int = 100
    cursor: str | None = None
    """The id of the last call seen."""
    order: str = "newest"
    show: Approvals | None = None
    profiles: Collection[str] | None = None
    """The only profiles that the reader may see."""
    profile: str | None = None
    user: str | None = None
    group: str | None = None
    conversation: str | None = None
    parent: str | None = None
    tool: str | None = None
    state: str | None = None
    ok: bool | None = None
    failed: bool | None = None
    since: int | None = None
    until: int | None = None
    query: str | None = None


def page(db: Connection, only: Filter) -> tuple[list[CallRecord], str | None]:
    """The calls, and the cursor of the next page if there is one."""
    if only.show in ("failed", "decided"):
        return _decided(db, only)
    newest = only.order == "newest"
    order = calls.c.id.desc() if newest else calls.c.id.asc()
    where = list(_conditions(only))
    query = select(calls.c.id).where(*where).order_by(order)
    cursor = None
    if only.query:
        if cursor := db.scalar(query.offset(SEARCHED_ROWS).limit(1)):
            query = query.where(calls.c.id >= cursor if newest else calls.c.id <= cursor)
        query = query.where(_contains(only.query))
    # Each way to fail has its own index, which one query with OR would not use.
    queries = [query.where(each) for each in (FAILED, *_WENT_WRONG)] if only.failed else [query]
    found_ids = {id for each in queries for id in db.scalars(each.limit(only.limit + 1))}
    matching = sorted(found_ids, reverse=newest)
    wanted = select(calls.c.id).where(calls.c.id.in_(matching[: only.limit])).order_by(order)
    ids = first_ids(db, wanted, _LISTED_SIZE, PAGE_BYTES)
    # The filter again, since a call may have been decided between the queries.
    found = records(db.execute(LISTED.where(calls.c.id.in_(ids), *where).order_by(order)))
    return found, ids[-1] if 0 < len(ids) < len(matching) else cursor


def _decided(db: Connection, only: Filter) -> tuple[list[CallRecord], str | None]:
    """Held calls that have ended, the last first, or only those that can be tried again."""
    # Each end is a reply to the agent. A call that was tried again has several: take its last.
    where = [calls.c.id == replies.c.call_id, replies.c.at >= func.coalesce(calls.c.decided_at, 0)]
    where += [calls.c.ok.is_not(None), *_conditions(replace(only, cursor=None))]
    where += [_contains(only.query)] if only.query else []
    ends = select(replies.c.call_id, replies.c.seq).where(replies.c.call_id.is_not(None))
    if only.show == "failed":
        ends = ends.where(replies.c.at > times.now() - REPEAT_WINDOW)
        where += [calls.c.held_until > times.now(), _has(calls.c.approval, '"shown":')]
    if only.user is not None:
        ends = ends.where(replies.c.user_id == only.user)
    if only.cursor is not None:
        ends = ends.where(replies.c.seq < read_cursor(only.cursor, parts=1)[0])
    ends = ends.where(exists().where(*where)).order_by(replies.c.seq.desc())
    rows = db.execute(ends.limit(only.limit + 1)).all()
    seqs = {row.call_id: row.seq for row in rows[: only.limit]}
    found = records(db.execute(LISTED.where(calls.c.id.in_(seqs))))
    found.sort(key=lambda record: -seqs[record.id])
    return found, str(min(seqs.values())) if len(rows) > only.limit else None


def _conditions(only: Filter) -> Iterator[Any]:
    if only.cursor is not None:
        if time_of(only.cursor) is None:
            raise bad_cursor()
        yield calls.c.id < only.cursor if only.order == "newest" else calls.c.id > only.cursor
    if only.since is not None:
        yield calls.c.id >= id_at(only.since)
    if only.until is not None:
        yield calls.c.id < id_at(only.until)
    # The first of these that is given narrows the most, so only its index is used.
    is_narrowed = is_held = only.show == "waiting"
    for column, value in [
        (calls.c.parent_id, only.parent),
        (calls.c.conversation, only.conversation),
        (calls.c.user_id, only.user),
        (calls.c.group_id, only.group),
        (calls.c.profile, only.profile),
        (calls.c.tool, only.tool),
    ]:
        if value is not None:
            yield (unindexed(column) if is_narrowed else column) == value
            is_narrowed |= column.name in ("parent_id", "conversation", "user_id", "group_id")
    if only.profiles is not None:
        yield unindexed(calls.c.profile).in_(only.profiles)
    if only.ok is not None:
        yield calls.c.ok if only.ok else FAILED
    if only.failed is False:
        yield calls.c.ok & ~or_(*_WENT_WRONG)
    if is_held or only.state in (HELD, "running"):
        is_due = calls.c.due_at > (times.now() if is_held else 0)
        still_open = select(calls.c.id).where(calls.c.state == (only.state or HELD), is_due)
        yield calls.c.id.in_(still_open.correlate(None))
    elif only.state is not None:
        yield calls.c.state == only.state
        if only.state != "done":
            yield FAILED  # true of every such call, and indexed


def _contains(words: str) -> ColumnElement[bool]:
    """Ignores ASCII case. JSON is stored with escapes, so the words are escaped alike."""
    words = words.strip()
    stored = json_text(words)[1:-1]
    names = (calls.c.tool + "." + calls.c.action, calls.c.conversation, calls.c.id)
    whose = (calls.c.profile, calls.c.user_id, calls.c.group_id)
    values = (calls.c.arguments, calls.c.result, calls.c.ruling, calls.c.approval)
    return or_(
        *(each.icontains(words, autoescape=True) for each in (*names, *whose)),
        *(type_coerce(each, Text).icontains(stored, autoescape=True) for each in values),
    )
