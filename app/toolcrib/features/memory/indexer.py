"""Bringing the keyword index up to date after a bulk change.

Indexing 1,000 long notes can take seconds, so a bulk change commits without it. What is left to do
is read from the database, so the next search finishes it after a crash.
"""

import asyncio
from collections.abc import Sequence
from functools import partial
from weakref import WeakValueDictionary

from toolcrib.calls.sizes import off_loop
from toolcrib.db import Database
from toolcrib.db.rows import Rows
from toolcrib.features.memory import keyword, store

READ_ROWS = 200

Batch = dict[tuple[str, int], str]


class Indexer:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._locks = WeakValueDictionary[str, asyncio.Lock]()

    async def catch_up(self, scope_keys: Sequence[str] | None) -> None:
        """Index every change made so far to these scopes, or with None to all."""
        for key, last in (await self._db.read(store.unindexed_scopes, scope_keys)).items():
            async with self._locks.setdefault(key, asyncio.Lock()):
                while rows := await self._db.read(store.unindexed, key, last, READ_ROWS):
                    for batch in await off_loop(partial(_batches, key, rows)):
                        await self._db.write(store.save_terms, batch)


def _batches(scope_key: str, rows: Rows) -> list[Batch]:
    batches: list[Batch] = []
    room = 0
    for row in rows:
        if room <= 0:
            batches.append({})
            room = keyword.WRITE_CHARS
        is_live = row.deleted_at is None
        terms = keyword.in_scope(scope_key, keyword.terms_of(row.text)) if is_live else ""
        batches[-1][row.id, row.revision] = terms
        room -= len(terms) + row.old_chars
    return batches
