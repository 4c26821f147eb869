"""Pages of the log and of the approval queue."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Text, case, func, or_, select, type_coerce

from toolcrib.calls.store import FAILED, HELD, Entry, entries, id_at, time_of, unindexed
from toolcrib.core import times
from toolcrib.core.limits import RESULT_CHARS
from toolcrib.db.columns import Json, json_text
from toolcrib.db.rows import bad_cursor
from toolcrib.db.tables import calls

SEARCHED_ROWS = 10_000
"""A text search reads so many rows for one page, and `next` goes on after them."""

_SHORT_ARGUMENTS = case(
    (func.length(calls.c.arguments) > RESULT_CHARS, '{"truncated":"Too long for a list."}'),
    else_=type_coerce(calls.c.arguments, Text),
)
LISTED = select(
    *(column for column in calls.c if column.name not in ("arguments", "structured", "original")),
    type_coerce(_SHORT_ARGUMENTS, Json).label("arguments"),
)
"""Calls without their long arguments, of which `Entry.view(listed=True)` shows an excerpt."""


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


def page(db: Connection, only: Filter) -> tuple[list[Entry], str | None]:
    """The calls, and the cursor of the next page if there is one."""
    newest = only.order == "newest"
    order = calls.c.id.desc() if newest else calls.c.id.asc()
    where = list(_conditions(only))
    last_searched = None
    if only.query:
        ids = select(calls.c.id).where(*where).order_by(order)
        if last_searched := db.scalar(ids.offset(SEARCHED_ROWS).limit(1)):
            where.append(calls.c.id >= last_searched if newest else calls.c.id <= last_searched)
        where.append(_holds(only.query))
    found = entries(db.execute(LISTED.where(*where).order_by(order).limit(only.limit + 1)))
    return found[: only.limit], found[-2].id if len(found) > only.limit else last_searched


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
            yield FAILED  # they all are, and it has an index


def _holds(words: str) -> ColumnElement[bool]:
    """In any ASCII case. JSON is stored with escapes, so the words are escaped alike."""
    stored = json_text(words)[1:-1]
    texts = (calls.c.arguments, calls.c.result, calls.c.ruling, calls.c.tool, calls.c.id)
    return or_(*(type_coerce(each, Text).icontains(stored, autoescape=True) for each in texts))
