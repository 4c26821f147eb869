"""Locks that last until the transaction ends. SQLite has one writer, and needs none.

On PostgreSQL writes run at once, so one that reads and then writes locks first. Take them in
the order user, owner, anything else. The loser of a deadlock runs again.
"""

import hashlib
import zlib

from sqlalchemy import Connection

from toolcrib.core.caller import Owner

_USER_LOCKS = 256
"""Users share these, since a batch of the log may name more than PostgreSQL has locks for."""


def lock(db: Connection, *keys: str, shared: bool = False) -> None:
    """Wait for all others who hold these keys, or if `shared`, for one who holds a key alone."""
    if db.dialect.name == "postgresql" and (sql := lock_sql(db, *keys, shared=shared)):
        db.exec_driver_sql(sql)


def lock_sql(db: Connection, *keys: str, shared: bool = False) -> str:
    """PostgreSQL's statements for the keys that are not yet held. The caller must send them."""
    held = db.info.get("locks", set())
    wanted = sorted({key for key in keys if (key, shared) not in held})
    held.update((key, shared) for key in wanted)
    function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
    digests = (hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest() for key in wanted)
    return "".join(f"SELECT {function}({int(digest[:15], 16)});" for digest in digests)


def user_key(user: str) -> str:
    return f"user/{zlib.crc32(user.encode(errors='surrogatepass')) % _USER_LOCKS}"


def lock_user(db: Connection, *users: str | None, shared: bool = True) -> None:
    """Shared by those who store something of a user's. The start of an erasure holds it alone."""
    lock(db, *(user_key(user) for user in users if user is not None), shared=shared)


def lock_owner(db: Connection, owner: Owner, purpose: str) -> None:
    """For one of an owner's caps or counts, such as "rate"."""
    lock(db, f"{purpose}/{owner.profile}/{owner.user or ''}")
