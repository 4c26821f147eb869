"""Taking deleted text out of SQLite's files."""

import asyncio

from toolcrib.db.database import Database

ATTEMPTS = 25


async def empty_wal(database: Database) -> bool:
    """Empty the write-ahead log, which keeps old pages. False if a reader still needs them."""
    if database.kind != "sqlite":
        return True
    for _ in range(ATTEMPTS):
        if await asyncio.to_thread(_checkpoint, database):
            return True
        await asyncio.sleep(0.2)
    return False


def _checkpoint(database: Database) -> bool:
    with database.engine.connect() as db:
        # Writers wait while the checkpoint does, so this connection gives up soon.
        db.detach()
        db.exec_driver_sql("PRAGMA busy_timeout = 100")
        return not db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
