"""Lists that are read a page at a time, and their cursors."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Connection, Table, tuple_

from toolcrib.core.errors import ToolError
from toolcrib.db.rows import AnyRow, AnySelect

T = TypeVar("T")
Item = dict[str, Any]
View = Callable[[AnyRow], Item]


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


def matching(query: AnySelect, **values: Any) -> AnySelect:
    """Keep to the rows whose columns have these values. None stands for any."""
    return query.filter_by(**{name: value for name, value in values.items() if value is not None})


def newest_page(
    db: Connection, table: Table, query: AnySelect, cursor: str | None, limit: int, view: View
) -> Page:
    rows = db.execute(newest_first(query, table, cursor).limit(limit + 1)).all()
    return page_of(rows, limit, view, cursor_of)


def cursor_of(row: AnyRow) -> str:
    return f"{row.created_at}_{row.seq}"


def newest_first(query: AnySelect, table: Table, cursor: str | None) -> AnySelect:
    """Order by the instant, and go on after the row that `cursor_of` was given."""
    columns = [table.c.created_at, table.c.seq]
    if cursor is not None:
        query = query.where(tuple_(*columns) < tuple(read_cursor(cursor, parts=2)))
    return query.order_by(*(column.desc() for column in columns))


def read_cursor(cursor: str, parts: int) -> list[int]:
    numbers = cursor.split("_")
    if len(numbers) != parts or not all(re.fullmatch("-?[0-9]{1,18}", n) for n in numbers):
        raise bad_cursor()
    return [int(number) for number in numbers]


def bad_cursor() -> ToolError:
    return ToolError("INVALID_ARGUMENTS", "cursor: pass the 'next' of an earlier reply.")
