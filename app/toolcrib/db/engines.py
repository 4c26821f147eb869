"""How each database is connected to, and what its errors become."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Engine, create_engine, event, exc, make_url
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from toolcrib.core.errors import ToolcribError, Unavailable

LOCK_WAIT_SECONDS = 5
POOL_SIZE = 18
"""A worker's connections to PostgreSQL, a third of them for reads. Its default allows 100."""
_READERS: dict[str, Any] = {
    "isolation_level": "AUTOCOMMIT",
    "skip_autocommit_rollback": True,
    "max_overflow": 0,
}
_DEADLOCK, _LOCK_TIMEOUT = "40P01", "55P03"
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


class Conflict(Exception):
    """A row with this unique key is there already. The write was rolled back."""


class Busy(Unavailable):
    """Another transaction on PostgreSQL holds a lock. The write was rolled back."""


def translated(error: exc.DBAPIError | exc.TimeoutError) -> Exception:
    original = getattr(error, "orig", "every connection is busy")
    if isinstance(error, exc.IntegrityError):
        return Conflict(str(original))
    if isinstance(error, exc.ProgrammingError):
        return error
    is_busy = getattr(original, "sqlstate", None) in (_DEADLOCK, _LOCK_TIMEOUT)
    cause, advice = str(original).partition("\n")[0], "Check its disk or its server, then try again"
    return (Busy if is_busy else Unavailable)(
        f"The database cannot be used now: {cause}. {advice}."
    )


@contextmanager
def translating() -> Iterator[None]:
    try:
        yield
    except (exc.DBAPIError, exc.TimeoutError) as error:
        raise translated(error) from error.__cause__


def parse_url(address: str) -> URL:
    """The database's URL, also as providers' consoles give it: in quotes, or after `psql`."""
    bare = re.sub(r"""^(psql\s+)?["']?(jdbc:)?|["']$""", "", address.strip())
    try:
        url = make_url(bare)
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            return url
        if url.get_backend_name() in ("postgresql", "postgres") and "@" not in (url.host or ""):
            return url
    except (exc.ArgumentError, ValueError):
        pass
    raise ToolcribError(
        "TOOLCRIB_DATABASE_URL must look like sqlite:////path/to/file.db "
        "or postgresql://user:password@host/database. In a password, write @ as %40."
    )


def sqlite_file(address: str) -> Path | None:
    """None for PostgreSQL."""
    url = parse_url(address)
    return Path(str(url.database)).resolve() if url.get_backend_name() == "sqlite" else None


def connect(address: str) -> tuple[Engine, AsyncEngine, int]:
    """An engine for writes and commands, one for the service's reads, and how many may write."""
    url, path = parse_url(address), sqlite_file(address)
    return _postgresql(url) if path is None else (*_sqlite(url, path), 1)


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

    for_readers = url.set(drivername="sqlite+aiosqlite")
    return engine, create_async_engine(for_readers, pool_size=8, **options, **_READERS)


def _postgresql(url: URL) -> tuple[Engine, AsyncEngine, int]:
    try:
        from psycopg.pq import Conninfo
    except ImportError:
        raise ToolcribError("PostgreSQL needs the extra: install 'toolcrib[postgres]'.") from None
    query = _for_libpq(dict(url.query))
    if not re.fullmatch("[3-9]|[1-9][0-9]{1,2}", size := str(query.pop("pool_size", POOL_SIZE))):
        raise ToolcribError("In TOOLCRIB_DATABASE_URL, pool_size must be from 3 to 999.")
    if unknown := query.keys() - {option.keyword.decode() for option in Conninfo.get_defaults()}:
        problem = f"TOOLCRIB_DATABASE_URL has the option '{min(unknown)[:40]}'"
        raise ToolcribError(f"{problem}, which PostgreSQL's client does not know. Remove it.")
    url = url.set(drivername="postgresql+psycopg", query=query)
    arguments = {
        **{name: value for name, value in _PATIENCE.items() if name not in query},
        "application_name": "toolcrib",
        # Behind PgBouncer, the next transaction may get a connection that lacks the statement.
        "prepare_threshold": None,
        "autocommit": True,  # BEGIN is ours to send, in one round trip with the first locks
    }
    options, readers = {"connect_args": arguments, **_BOTH}, int(size) // 3
    writers = int(size) - readers
    # The overflow is for snapshots, which threads of their own take.
    engine = create_engine(url, pool_size=writers, max_overflow=10, **options)
    return engine, create_async_engine(url, pool_size=readers, **options, **_READERS), writers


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
