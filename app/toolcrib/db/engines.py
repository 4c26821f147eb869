"""How each database is connected to."""

from pathlib import Path
from typing import Any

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


def connect(address: str) -> tuple[Engine, AsyncEngine]:
    """An engine for the writer and the commands, and one for the service's readers."""
    try:
        url = make_url(address)
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            return _sqlite(url)
        if url.get_backend_name() in ("postgresql", "postgres"):
            return _postgresql(url)
    except (ArgumentError, ValueError):
        pass
    raise ToolcribError(
        "TOOLCRIB_DATABASE_URL must look like sqlite:////path/to/file.db "
        "or postgresql://user:password@host/database."
    )


def _sqlite(url: URL) -> tuple[Engine, AsyncEngine]:
    path = Path(str(url.database))
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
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
    url = url.set(drivername="postgresql+psycopg")
    # A server that vanishes, with no word to its clients, must not hold them for minutes.
    patience = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 15_000}
    named = {"application_name": "toolcrib", **patience}
    options = {"connect_args": named, "pool_pre_ping": True, **_BOTH}
    try:
        return create_engine(url, **options), create_async_engine(url, **options, **_READERS)
    except ImportError:
        raise ToolcribError("PostgreSQL needs the extra: install 'toolcrib[postgres]'.") from None
