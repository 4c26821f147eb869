"""Erasing a memory for good. The writer is held only for short steps.

The memory's own rows go last: they say what to look for, so a broken-off erasure can be repeated.
"""

import asyncio
from typing import Any

from toolcrib.db import Database
from toolcrib.db.wal import empty_wal
from toolcrib.features.memory import erasure_store, history
from toolcrib.features.memory.copies import Copies
from toolcrib.features.memory.store import Author

SCAN_ROWS = 5000
REWRITE_ROWS = 50
NAMED = 100
"""The reply names up to this many of the calls that were left."""
BACKLOG_SECONDS = 1
"""Within this time every worker has put its reads in the log."""


async def erase(db: Database, memory_id: str, author: Author) -> dict[str, Any]:
    memory = await db.write(history.delete, memory_id, author)  # no search copies it from here on
    await asyncio.sleep(BACKLOG_SECONDS)
    texts = [version["text"] for version in memory["versions"]]
    copies = await asyncio.to_thread(Copies, memory_id, texts)
    cleared, remaining = await _clear_log(db, copies, memory["user"])
    await db.write(erasure_store.empty_memory, memory_id)
    await merge_words(db)
    outcome = {"status": "erased", "id": memory_id, "calls_cleared": cleared}
    warnings = []
    if remaining:
        outcome["remaining"] = remaining[:NAMED]
        warnings.append(
            f"{len(remaining)} calls were left as they are, and may still hold its text: they "
            "have not ended, or hold another text that starts alike. Erase those that should go."
        )
    if not await empty_wal(db):
        warnings.append(
            "A long read, such as a backup, keeps old pages in the database's files for now. "
            "They go at the next erasure, or when the service stops."
        )
    return outcome | ({"warning": " ".join(warnings)} if warnings else {})


async def merge_words(db: Database) -> None:
    """Rewrite SQLite's index of words, which holds deleted ones until then."""
    more = db.kind == "sqlite" and await db.write(erasure_store.merge_words, begin=True)
    while more:
        await asyncio.sleep(0.01)  # for other workers' writers
        more = await db.write(erasure_store.merge_words, begin=False)


async def _clear_log(
    db: Database, copies: Copies, user: str | None
) -> tuple[int, list[dict[str, Any]]]:
    """Erase the copies in the log, or in one user's calls. Returns what `rewrite_calls` does."""
    cleared, remaining, pieces = 0, [], copies.pieces
    after: str | None = ""
    while after is not None:
        ids, after = await asyncio.to_thread(
            erasure_store.calls_holding, db, pieces, user, after, SCAN_ROWS
        )
        for start in range(0, len(ids), REWRITE_ROWS):
            some = ids[start : start + REWRITE_ROWS]
            changed, left = await db.write(erasure_store.rewrite_calls, some, copies)
            cleared += changed
            remaining += left
    return cleared, remaining
