"""Whole tables, out and in, as lines that are the same on SQLite and PostgreSQL.

Tables are read from the database, and not from `db.tables`, since a backup may be of any format.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import product
from typing import IO

from sqlalchemy import (
    Connection,
    LargeBinary,
    MetaData,
    Table,
    create_engine,
    func,
    inspect,
    select,
)
from sqlalchemy.pool import NullPool

from toolcrib.core.secrets import redact
from toolcrib.db.columns import json_text
from toolcrib.db.database import Database
from toolcrib.db.migrate import revisions, upgrade

ASIDE = "replaced_"
"""How the name of a schema starts, if it holds tables that a restore replaced."""
_BATCH_BYTES = 1 << 20
_line = json.JSONEncoder(separators=(",", ":"), default=lambda raw: b64encode(raw).decode()).encode


def layout(revision: str) -> dict[str, list[str]]:
    """A format's tables and their columns, found by making it."""
    with create_engine("sqlite://", poolclass=NullPool).begin() as db:
        upgrade(db, revision)
        made = inspect(db)
        derived = ("alembic_version", "memory_words")  # an index, up to format 0004
        names = [name for name in made.get_table_names() if not name.startswith(derived)]
        return {name: [column["name"] for column in made.get_columns(name)] for name in names}


@contextmanager
def connected(url: str) -> Iterator[Database]:
    """A database for one command's blocking work. It is not migrated."""
    database = Database(url)
    try:
        yield database
    finally:
        database.engine.dispose()


@contextmanager
def snapshot(url: str) -> Iterator[Connection]:
    with connected(url) as database, database.snapshot() as db:
        yield db


def count(db: Connection, name: str) -> int:
    return int(db.exec_driver_sql(f'SELECT count(*) FROM "{name}"').scalar_one())


def lines(
    db: Connection, name: str, columns: list[str], redacted: Collection[str]
) -> Iterator[bytes]:
    """A JSON array for each row, a few hundred at a time. Bytes are in base64.

    The `redacted` columns hold JSON, and lose their secrets.
    """
    table = _table(db, name)
    query = select(*(table.c[column] for column in columns)).order_by(*table.primary_key)
    places = [place for place, column in enumerate(columns) if column in redacted]
    for batch in db.execute(query.execution_options(yield_per=200)).partitions():
        rows = [list(row) for row in batch]
        for row, place in product(rows, places):
            row[place] = row[place] and json_text(redact(json.loads(row[place])))
        yield "".join([_line(row) + "\n" for row in rows]).encode()


def load(db: Connection, name: str, columns: list[str], file: IO[bytes]) -> None:
    table = _table(db, name)
    db.execute(table.delete())  # a migration may have put rows there
    binary = [column for column in columns if isinstance(table.c[column].type, LargeBinary)]
    while batch := file.readlines(_BATCH_BYTES):
        rows = [dict(zip(columns, json.loads(line), strict=True)) for line in batch]
        for row in rows:
            row.update({key: b64decode(row[key]) for key in binary if row[key] is not None})
        db.execute(table.insert(), rows)
    if db.dialect.name == "postgresql":
        # Rows that bring their own numbers leave the sequence behind.
        if (serial := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(name, serial.name)
            db.execute(select(func.setval(sequence, func.max(serial))))
        db.exec_driver_sql(f'ANALYZE "{name}"')


def set_aside(db: Connection, schema: str) -> bool:
    """Move our tables, if there are any, to a new schema of a PostgreSQL database."""
    of_any_format = {name for each in revisions() for name in layout(each)}
    ours = {"alembic_version", *of_any_format}.intersection(inspect(db).get_table_names())
    if ours:
        db.exec_driver_sql(f'CREATE SCHEMA "{schema}"')
    for name in ours:
        db.exec_driver_sql(f'ALTER TABLE "{name}" SET SCHEMA "{schema}"')
    return bool(ours)


def schemas_set_aside(db: Connection) -> list[str]:
    return [name for name in inspect(db).get_schema_names() if name.startswith(ASIDE)]


def has_other_clients(db: Connection) -> bool:
    """Whether another Toolcrib process, on whatever machine, is on this PostgreSQL database."""
    query = """
        SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
        AND application_name = 'toolcrib' AND pid <> pg_backend_pid()"""
    return bool(db.exec_driver_sql(query).scalar())


def damage(db: Connection) -> str | None:
    """The first fault in SQLite's file. PostgreSQL checks its own pages as it reads them."""
    if db.dialect.name != "sqlite":
        return None
    verdict: str = db.exec_driver_sql("PRAGMA integrity_check(1)").scalar_one()
    return None if verdict == "ok" else " ".join(verdict.split())


def _table(db: Connection, name: str) -> Table:
    return Table(name, MetaData(), autoload_with=db)
