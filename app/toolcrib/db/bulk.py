"""Writing and finding the rows of many calls at once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Boolean, Connection, Dialect, Table, TypeDecorator

from toolcrib.db.columns import AnyText, is_plain

T = TypeVar("T")
Rows = Sequence[Mapping[str, Any]]
_ROWS_A_STATEMENT = 500


class Insert(NamedTuple):
    table: Table
    rows: Rows
    """They have the same keys, in the same order."""
    on_conflict: str = ""


def defer(
    db: Connection, inserts_for: Callable[[Connection, list[T]], list[Insert]], row: T
) -> None:
    """Just before the commit, pass this row to `inserts_for` together with the others for it.

    So on SQLite a batch of calls shares its statements, and on PostgreSQL a call's rows share one.
    """
    db.info["deferred"].append((inserts_for, row))


def write_deferred(db: Connection) -> None:
    groups: dict[Callable[[Connection, list[Any]], list[Insert]], list[Any]] = {}
    for inserts_for, row in db.info["deferred"]:
        groups.setdefault(inserts_for, []).append(row)
    db.info["deferred"].clear()
    insert_together(db, *(each for make, rows in groups.items() for each in make(db, rows)))


def insert_all(db: Connection, table: Table, rows: Rows, on_conflict: str = "") -> None:
    """Many rows go in one statement.

    sqlite3's executemany gives up the GIL at each row, and waits for the event loop to return it.
    """
    for start in range(0, len(rows), _ROWS_A_STATEMENT):
        some = rows[start : start + _ROWS_A_STATEMENT]
        db.exec_driver_sql(*_statement(db, Insert(table, some, on_conflict)))


def insert_together(db: Connection, *inserts: Insert) -> None:
    """On PostgreSQL in one round trip, unless they are large, or two are for one table."""
    tables = {each.table for each in inserts}
    is_small = sum(len(each.rows) for each in inserts) <= _ROWS_A_STATEMENT
    if db.dialect.name == "sqlite" or len(tables) < len(inserts) or not is_small:
        for each in inserts:
            insert_all(db, *each)
    elif statements := [_statement(db, each) for each in inserts if each.rows]:
        parts = ", ".join(f"insert{at} AS ({sql})" for at, (sql, _) in enumerate(statements))
        parameters = tuple(chain.from_iterable(values for _, values in statements))
        db.exec_driver_sql(f"WITH {parts} SELECT", parameters)


def _statement(db: Connection, insert: Insert) -> tuple[str, tuple[Any, ...]]:
    names, values, parameters = _values(db, insert.table, insert.rows)
    sql = f"INSERT INTO {insert.table.name} ({','.join(names)}) {values} {insert.on_conflict}"
    return sql, parameters


def ids_matching(db: Connection, table: Table, rows: Rows) -> Sequence[Any]:
    """Of the stored rows that have all the values of one of these.

    For a join, both databases use the whole index. With `IN`, each has a case that scans.
    """
    names, values, parameters = _values(db, table, rows)
    same = " AND ".join(f"{name} = wanted.column{at}" for at, name in enumerate(names, 1))
    query = f"SELECT id FROM ({values}) AS wanted CROSS JOIN {table.name} WHERE {same}"
    return db.exec_driver_sql(query, parameters).scalars().all()


def _values(db: Connection, table: Table, rows: Rows) -> tuple[list[str], str, tuple[Any, ...]]:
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
