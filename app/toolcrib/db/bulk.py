"""Writing and finding the rows of many calls at once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, repeat
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Boolean, Connection, Dialect, Table, TypeDecorator

from toolcrib.db.columns import AnyText, is_plain

T = TypeVar("T")
Rows = Sequence[Mapping[str, Any]]
_ROWS_A_STATEMENT = 500


class _Insert(NamedTuple):
    table: Table
    sql: str
    parameters: tuple[Any, ...]


@contextmanager
def deferring(db: Connection) -> Iterator[None]:
    """Collect what `defer` and `insert_last` put off in a transaction, and do it at the end."""
    deferred = db.info["deferred"] = {}
    inserts = db.info["inserts"] = []
    yield
    if not db.in_transaction():  # it was rolled back, as in a dry run
        return
    for write_all, rows in deferred.items():
        write_all(db, rows)
    while inserts:
        sent = [inserts.pop(0)]
        # Each round trip to PostgreSQL holds up every replica, so one statement takes several.
        # It may change no row twice.
        while inserts and db.dialect.name == "postgresql":
            if any(each.table is inserts[0].table for each in sent):
                break
            sent.append(inserts.pop(0))
        before = ", ".join(f"insert{at} AS ({each.sql})" for at, each in enumerate(sent[:-1]))
        sql = f"WITH {before} {sent[-1].sql}" if before else sent[-1].sql
        db.exec_driver_sql(sql, tuple(chain.from_iterable(each.parameters for each in sent)))


def defer(db: Connection, write_all: Callable[[Connection, list[T]], None], row: T) -> None:
    """Just before the commit, pass this row to `write_all` together with the others for it."""
    db.info["deferred"].setdefault(write_all, []).append(row)


def insert_all(db: Connection, table: Table, rows: Rows, on_conflict: str = "") -> None:
    """Insert rows that have the same keys, in the same order.

    Many go in one statement: sqlite3's executemany gives up the GIL at each row, and then
    waits for the event loop to give it back.
    """
    for insert in _inserts(db, table, rows, on_conflict):
        db.exec_driver_sql(insert.sql, insert.parameters)


def insert_last(db: Connection, table: Table, rows: Rows, on_conflict: str = "") -> None:
    """As `insert_all`, but as the transaction's last step. Nothing in it can read these rows."""
    db.info["inserts"] += _inserts(db, table, rows, on_conflict)


def _inserts(db: Connection, table: Table, rows: Rows, on_conflict: str) -> Iterator[_Insert]:
    for start in range(0, len(rows), _ROWS_A_STATEMENT):
        names, values, parameters = _values(db, table, rows[start : start + _ROWS_A_STATEMENT])
        sql = f"INSERT INTO {table.name} ({','.join(names)}) {values} {on_conflict}"
        yield _Insert(table, sql, parameters)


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
