"""How each database is connected to."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from toolcrib.core.errors import ToolcribError

LOCK_WAIT_SECONDS = 5
_READERS: dict[str, Any] = {
    "isolation_level": "AUTOCOMMIT",
    "skip_autocommit_rollback": True,
    "pool_size": 8,
    "max_overflow": 0,
}
# Parameters hold users' text, which must not reach a log through an error.
_BOTH: dict[str, Any] = {"hide_parameters": True}
# Hosted providers put these in their URLs, for Prisma, asyncpg and others. libpq refuses them.
_FOR_OTHER_DRIVERS = (
    *("pgbouncer", "supa", "connection_limit", "pool_timeout", "socket_timeout", "api_key"),
    *("statement_cache_size", "prepared_statement_cache_size", "prepareThreshold"),
    *("uselibpqcompat", "workaround"),
)
# A server that vanishes, with no word to its clients, must not hold them for minutes.
_PATIENCE = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 15_000}


def parse_url(address: str) -> URL:
    """The database's URL, also as providers' consoles give it: in quotes, or after `psql`."""
    bare = re.sub(r"""^(psql\s+)?["']?(jdbc:)?|["']$""", "", address.strip())
    try:
        url = make_url(bare)
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            return url
        if url.get_backend_name() in ("postgresql", "postgres") and "@" not in (url.host or ""):
            return url
    except (ArgumentError, ValueError):
        pass
    raise ToolcribError(
        "TOOLCRIB_DATABASE_URL must look like sqlite:////path/to/file.db "
        "or postgresql://user:password@host/database. In a password, write @ as %40."
    )


def sqlite_file(address: str) -> Path | None:
    """None for PostgreSQL."""
    url = parse_url(address)
    return Path(str(url.database)).resolve() if url.get_backend_name() == "sqlite" else None


def connect(address: str) -> tuple[Engine, AsyncEngine]:
    """An engine for the writer and the commands, and one for the service's readers."""
    url, path = parse_url(address), sqlite_file(address)
    return _postgresql(url) if path is None else _sqlite(url, path)


def _create(path: Path) -> None:
    """A new file gets its header at once. So an empty one has lost its content."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            path.touch(mode=0o600)
            try:
                with closing(sqlite3.connect(path)) as connection:
                    connection.execute("PRAGMA journal_mode = WAL")
            except sqlite3.Error as error:
                path.unlink()
                raise ToolcribError(f"{path} cannot be made: {error}. Check its disk.") from None
        elif not path.stat().st_size:
            advice = "Restore a backup, or delete the file to start with no data."
            raise ToolcribError(f"{path} has been cut to zero bytes. {advice}")


def _sqlite(url: URL, path: Path) -> tuple[Engine, AsyncEngine]:
    if not (path.exists() and path.stat().st_size):
        _create(path)
    # With no isolation level the driver begins no transaction, and leaves that to us.
    options = {"connect_args": {"timeout": LOCK_WAIT_SECONDS, "isolation_level": None}, **_BOTH}
    engine = create_engine(url.set(drivername="sqlite"), **options)

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA journal_size_limit = 16777216")
        connection.execute("PRAGMA cache_size = -16384")
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA temp_store = MEMORY")

    readers = create_async_engine(url.set(drivername="sqlite+aiosqlite"), **options, **_READERS)
    return engine, readers


def _postgresql(url: URL) -> tuple[Engine, AsyncEngine]:
    try:
        from psycopg.pq import Conninfo
    except ImportError:
        raise ToolcribError("PostgreSQL needs the extra: install 'toolcrib[postgres]'.") from None
    query = _for_libpq(dict(url.query))
    if unknown := query.keys() - {option.keyword.decode() for option in Conninfo.get_defaults()}:
        problem = f"TOOLCRIB_DATABASE_URL has the option '{min(unknown)[:40]}'"
        raise ToolcribError(f"{problem}, which PostgreSQL's client does not know. Remove it.")
    url = url.set(drivername="postgresql+psycopg", query=query)
    arguments = {
        **{name: value for name, value in _PATIENCE.items() if name not in query},
        "application_name": "toolcrib",
        # Behind PgBouncer, the next transaction may get a connection that lacks the statement.
        "prepare_threshold": None,
    }
    options = {"connect_args": arguments, "pool_pre_ping": True, **_BOTH}
    return create_engine(url, **options), create_async_engine(url, **options, **_READERS)


def _for_libpq(query: dict[str, Any]) -> dict[str, Any]:
    """Other drivers' options in libpq's words. A demand for TLS is never dropped."""
    if ssl := query.pop("ssl", None):
        query.setdefault(
            "sslmode", {"true": "require", "1": "require", "false": "disable"}.get(ssl, ssl)
        )
    if query.get("sslmode") == "no-verify":
        query["sslmode"] = "require"
    if query.get("schema") == "public":
        del query["schema"]
    return {name: value for name, value in query.items() if name not in _FOR_OTHER_DRIVERS}
