"""Pages of the log and of the approval queue."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Text, case, func, or_, select, type_coerce

from toolcrib.calls.record import HELD, CallRecord, id_at, time_of
from toolcrib.calls.store import FAILED, records, unindexed
from toolcrib.core import times
from toolcrib.core.limits import RESULT_CHARS
from toolcrib.db.columns import Json, json_text
from toolcrib.db.rows import bad_cursor
from toolcrib.db.tables import call_files, calls, file_contents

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
    held: bool = False
    profiles: Collection[str] | None = None
    """The only profiles that the reader may see."""
    profile: str | None = None
    user: str | None = None
    conversation: str | None = None
    tool: str | None = None
    state: str | None = None
    ok: bool | None = None
    since: int | None = None
    until: int | None = None
    query: str | None = None


def page(db: Connection, only: Filter) -> tuple[list[CallRecord], str | None]:
    """The calls, and the cursor of the next page if there is one."""
    newest = only.order == "newest"
    order = calls.c.id.desc() if newest else calls.c.id.asc()
    where = list(_conditions(only))
    query = select(calls.c.id).where(*where).order_by(order)
    cursor = None
    if only.query:
        if cursor := db.scalar(query.offset(SEARCHED_ROWS).limit(1)):
            query = query.where(calls.c.id >= cursor if newest else calls.c.id <= cursor)
        query = query.where(_contains(only.query))
    matching = db.scalars(query.limit(only.limit + 1)).all()
    wanted = select(calls.c.id).where(calls.c.id.in_(matching[: only.limit])).order_by(order)
    ids = first_ids(db, wanted, _LISTED_SIZE, PAGE_BYTES)
    # The filter again, since a call may have been decided between the queries.
    found = records(db.execute(LISTED.where(calls.c.id.in_(ids), *where).order_by(order)))
    return found, ids[-1] if 0 < len(ids) < len(matching) else cursor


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
    is_narrowed = only.held
    for column, value in [
        (calls.c.conversation, only.conversation),
        (calls.c.user_id, only.user),
        (calls.c.profile, only.profile),
        (calls.c.tool, only.tool),
    ]:
        if value is not None:
            yield (unindexed(column) if is_narrowed else column) == value
            is_narrowed |= column.name in ("conversation", "user_id")
    if only.profiles is not None:
        yield unindexed(calls.c.profile).in_(only.profiles)
    if only.ok is not None:
        yield calls.c.ok if only.ok else FAILED
    if only.held or only.state in (HELD, "running"):
        is_due = calls.c.due_at > (times.now() if only.held else 0)
        still_open = select(calls.c.id).where(calls.c.state == (only.state or HELD), is_due)
        yield calls.c.id.in_(still_open.correlate(None))
    elif only.state is not None:
        yield calls.c.state == only.state
        if only.state != "done":
            yield FAILED  # true of every such call, and indexed


def _contains(words: str) -> ColumnElement[bool]:
    """Ignores ASCII case. JSON is stored with escapes, so the words are escaped alike."""
    stored = json_text(words)[1:-1]
    texts = (calls.c.arguments, calls.c.result, calls.c.ruling, calls.c.tool, calls.c.id)
    return or_(*(type_coerce(each, Text).icontains(stored, autoescape=True) for each in texts))
