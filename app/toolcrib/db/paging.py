"""Lists that are read a page at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Connection, Table

from toolcrib.db.rows import AnySelect, Rows, newest_first, read_cursor

T = TypeVar("T")
Item = dict[str, Any]


@dataclass
class Page:
    items: list[Item]
    next: str | None


def page_of(
    found: Sequence[T], limit: int, view: Callable[[T], Item], cursor: Callable[[T], str]
) -> Page:
    """`found` holds one more than `limit` if there is a next page."""
    after = cursor(found[limit - 1]) if len(found) > limit else None
    return Page([view(each) for each in found[:limit]], after)


def offset_of(cursor: str | None) -> int:
    return max(read_cursor(cursor or "0", parts=1)[0], 0)


def slice_of(items: list[Item], cursor: str | None, limit: int) -> Page:
    """A page of a list that is short enough to be read whole."""
    start = offset_of(cursor)
    end = start + limit
    return Page(items[start:end], str(end) if len(items) > end else None)


def newest(db: Connection, table: Table, query: AnySelect, cursor: str | None, limit: int) -> Rows:
    return db.execute(newest_first(query, table, cursor).limit(limit + 1)).all()
