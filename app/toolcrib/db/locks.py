"""Locks that last until the transaction ends. SQLite has one writer, and needs none.

On PostgreSQL writes run at once, so one that reads and then writes locks first. Take them in
the order user, owner, anything else. A deadlock costs a second, and its loser runs again.
"""

import hashlib

from sqlalchemy import Connection

from toolcrib.core.caller import Owner


def lock(db: Connection, key: str, shared: bool = False) -> None:
    """Wait for all others who hold this key, or if `shared`, only for one who holds it alone."""
    if db.dialect.name == "postgresql":
        hashed = hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=8).digest()
        function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
        db.exec_driver_sql(f"SELECT {function}({int.from_bytes(hashed, signed=True)})")


def lock_user(db: Connection, user: str | None, shared: bool = True) -> None:
    """Shared by those who store something of the user's. An erasure holds it alone."""
    if user is not None:
        lock(db, f"user/{user}", shared)


def lock_owner(db: Connection, owner: Owner, purpose: str) -> None:
    """For one of an owner's caps or counts, such as "rate"."""
    lock_user(db, owner.user)
    lock(db, f"{purpose}/{owner.profile}/{owner.user or ''}")
