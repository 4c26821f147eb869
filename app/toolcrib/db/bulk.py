"""Writing and finding the rows of many calls at once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, TypeVar

from sqlalchemy import Boolean, Connection, Dialect, Table, TypeDecorator

from toolcrib.db.columns import AnyText, is_plain

T = TypeVar("T")
_ROWS_A_STATEMENT = 500


def defer(db: Connection, write_all: Callable[[Connection, list[T]], None], row: T) -> None:
    """Just before the commit, pass this row to `write_all` together with the others for it."""
    db.info["deferred"].setdefault(write_all, []).append(row)


def insert_all(
    db: Connection, table: Table, rows: Sequence[Mapping[str, Any]], on_conflict: str = ""
) -> None:
    """Insert rows that have the same keys, in the same order.

    Many go in one statement: sqlite3's executemany gives up the GIL at each row, and then
    waits for the event loop to give it back.
    """
    for start in range(0, len(rows), _ROWS_A_STATEMENT):
        names, values, parameters = _values(db, table, rows[start : start + _ROWS_A_STATEMENT])
        insert = f"INSERT INTO {table.name} ({','.join(names)}) {values} {on_conflict}"
        db.exec_driver_sql(insert, parameters)


def ids_matching(db: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> Sequence[Any]:
    """Of the stored rows that have all the values of one of these.

    For a join, both databases use the whole index. With `IN`, each has a case that scans.
    """
    names, values, parameters = _values(db, table, rows)
    same = " AND ".join(f"{name} = wanted.column{at}" for at, name in enumerate(names, 1))
    query = f"SELECT id FROM ({values}) AS wanted CROSS JOIN {table.name} WHERE {same}"
    return db.exec_driver_sql(query, parameters).scalars().all()


def _values(
    db: Connection, table: Table, rows: Sequence[Mapping[str, Any]]
) -> tuple[list[str], str, tuple[Any, ...]]:
    """The columns that are not all null, their VALUES clause, and its parameters."""
    by_column = zip(rows[0], zip(*[row.values() for row in rows], strict=True), strict=True)
    columns = {
        f'"{name}"': _bound(table.c[name].type, values, db.dialect)
        for name, values in by_column
        if values.count(None) < len(values)
    }
    marks = ",".join(["?" if db.dialect.paramstyle == "qmark" else "%s"] * len(columns))
    parameters = tuple(chain.from_iterable(zip(*columns.values(), strict=True)))
    return list(columns), f"VALUES {','.join([f'({marks})'] * len(rows))}", parameters


def _bound(kind: object, values: Sequence[Any], dialect: Dialect) -> Iterable[Any]:
    if isinstance(kind, Boolean) and not dialect.supports_native_boolean:
        return map({False: 0, True: 1}.get, values)  # sqlite3 searches for a bool's adapter
    all_plain = isinstance(kind, AnyText) and is_plain("".join(filter(None, values)))
    if all_plain or not isinstance(kind, TypeDecorator):
        return values
    return map(kind.process_bind_param, values, repeat(dialect))
