"""Erasing a memory for good. The writer is held only for short steps.

The memory's own rows go last: they say what to look for, so a broken-off erasure can be repeated.
"""

import asyncio
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from toolcrib.calls.store import Entry
from toolcrib.core.jsontext import dumps
from toolcrib.core.secrets import redact
from toolcrib.db import Database
from toolcrib.db.columns import json_text
from toolcrib.features.memory import erasure_store as erasure
from toolcrib.features.memory import history
from toolcrib.features.memory.store import Author

ERASED = "[erased]"
SCAN_ROWS = 5000
REWRITE_ROWS = 50
BACKLOG_SECONDS = 1
"""Within this time every worker has put its reads in the log."""
TELLING_CHARS = 16
"""A shorter text, found inside another, may be there by chance."""
WAL_ATTEMPTS = 20

_CUT = re.compile(r"\n\[truncated: \d+ characters\.[^\]]*\]\n")


class Copies:
    """Knows one memory's copies in the call log, where they may be cut or redacted."""

    def __init__(self, memory_id: str, texts: Iterable[str]) -> None:
        self._id = memory_id
        whole = {form.strip() for text in texts for form in (text, redact(text))} - {""}
        # Arguments that could not be read are logged as the JSON text that they came as.
        quoted = {encode(text)[1:-1] for text in whole for encode in (json_text, dumps)}
        self._texts = sorted(whole | quoted, key=len, reverse=True)

    @property
    def pieces(self) -> set[str]:
        """The stored JSON of a call that has a copy holds one of these."""
        starts = (self._id, *(text[:24] for text in self._texts))
        return {json_text(start)[1:-1] for start in starts}

    def clean(self, entry: Entry) -> Entry:
        own = entry.tool == "memory"
        arguments, result, original = (
            self._without(value, own) for value in (entry.arguments, entry.result, entry.original)
        )
        named = json_text(self._id) in json_text([entry.arguments, entry.result])
        if own and named and isinstance(arguments, dict):
            # Its tags, and a query that found it, tell of it too.
            kept = ("action", "memory_id", "memory_ids", "scope")
            arguments = {k: v if k in kept else ERASED for k, v in arguments.items()}
        return replace(entry, arguments=arguments, result=result, original=original)

    def _without(self, value: Any, own: bool) -> Any:
        if isinstance(value, list):
            return [self._without(item, own) for item in value]
        if isinstance(value, dict):
            if own and value.get("id") == self._id and "text" in value:
                return {"id": self._id, "text": ERASED}
            return {key: self._without(item, own) for key, item in value.items()}
        if not isinstance(value, str):
            return value
        ends = _CUT.split(value.strip())
        for text in self._texts:
            is_cut = len(ends) > 1 and text.startswith(ends[0]) and text.endswith(ends[-1])
            if is_cut or (own and value.strip() == text):
                return ERASED
            if len(text) >= TELLING_CHARS:
                value = value.replace(text, ERASED)
        return value


async def erase(db: Database, memory_id: str) -> dict[str, Any]:
    await db.write(history.delete, memory_id, Author())  # no search makes a new copy from here on
    await asyncio.sleep(BACKLOG_SECONDS)
    versions = await db.read(history.versions, memory_id)
    cleared = await _clear_log(db, Copies(memory_id, (line.text for line, _ in versions)))
    await db.write(erasure.empty_memory, memory_id)
    outcome = {"status": "erased", "id": memory_id, "calls_cleared": cleared}
    if db.kind == "sqlite" and not await _clear_files(db):
        outcome["warning"] = (
            "A long read, such as a backup, keeps old pages in the database's files for now. "
            "They go at the next erasure, or when the service stops."
        )
    return outcome


async def _clear_log(db: Database, copies: Copies) -> int:
    cleared, pieces = 0, copies.pieces
    after: str | None = ""
    while after is not None:
        ids, after = await asyncio.to_thread(erasure.calls_holding, db, pieces, after, SCAN_ROWS)
        for start in range(0, len(ids), REWRITE_ROWS):
            some = ids[start : start + REWRITE_ROWS]
            cleared += await db.write(erasure.rewrite_calls, some, copies.clean)
    return cleared


async def merge_words(db: Database) -> None:
    """Rewrite SQLite's index of words, which holds deleted ones until then."""
    more = db.kind == "sqlite" and await db.write(erasure.merge_words, begin=True)
    while more:
        await asyncio.sleep(0.01)  # for other workers' writers
        more = await db.write(erasure.merge_words, begin=False)


async def _clear_files(db: Database) -> bool:
    await merge_words(db)
    for _ in range(WAL_ATTEMPTS):
        if await asyncio.to_thread(erasure.empty_wal, db):
            return True
        await asyncio.sleep(0.2)
    return False
