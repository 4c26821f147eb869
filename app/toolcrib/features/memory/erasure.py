"""Erasing a memory for good, with its copies in the call log. Each write is short.

The memory's own rows go last: they say what to look for, so a broken-off erasure can be repeated.
"""

import asyncio
import re
from collections.abc import Collection, Iterable
from functools import reduce
from operator import add
from typing import Any

from sqlalchemy import Connection, Text, func, select, type_coerce

from toolcrib.calls.record import OPEN, CallRecord
from toolcrib.calls.store import records
from toolcrib.core.jsontext import dumps
from toolcrib.core.secrets import redact
from toolcrib.db import Database
from toolcrib.db.columns import json_text
from toolcrib.db.tables import calls, memories
from toolcrib.features.memory import edits, store

ERASED = "[erased]"
FIELDS = ("arguments", "result", "original", "structured", "approval")
"""The fields of a call's record that may hold text."""
START_CHARS = 200
"""The log cuts a long text, so it is known by this much of its start."""
DISTINCT_CHARS = 16
"""A shorter text, found inside another, may be there by chance."""
CUT_OFF_CHARS = 6
"""Arguments that break off in the text count as a copy from this many characters on."""
SCAN_ROWS, REWRITE_ROWS = 5000, 50
NAMED = 100
"""The reply names up to this many of the calls that were left."""
BACKLOG_SECONDS = 1
"""Within this time every worker has put its reads in the log."""


class Copies:
    """Finds one memory in calls' records, where its text may be cut, escaped or redacted."""

    def __init__(self, memory_id: str, texts: Iterable[str]) -> None:
        self._id = memory_id
        starts = {form.strip()[:START_CHARS] for text in texts for form in (text, redact(text))}
        # Arguments that could not be parsed are logged as the JSON text that they came as.
        quoted = {encode(text)[1:-1] for text in starts for encode in (json_text, dumps)}
        self._texts = (starts | quoted) - {""}
        heads = [memory_id, *(text[:DISTINCT_CHARS] for text in self._texts)]
        heads += [f'"{text[:CUT_OFF_CHARS]}' for text in self._texts]
        self.pieces = {json_text(head)[1:-1] for head in heads}
        """The stored JSON of a call that has a copy holds one of these."""

    def erased_from(self, call: CallRecord) -> dict[str, Any]:
        """New values for the call's fields, or none if it has no copy.

        A `memory` call loses all, as its tags or its query may reveal the text too.
        """
        is_own = call.tool == "memory"
        values = {name: getattr(call, name) for name in FIELDS}
        cleaned = self._without(values, is_own)
        if is_own and (cleaned != values or self._breaks_off_in_text(call.arguments)):
            return _blanked(call)
        return {} if cleaned == values else dict(cleaned)

    def _without(self, value: Any, is_own: bool) -> Any:
        if isinstance(value, list):
            return [self._without(item, is_own) for item in value]
        if isinstance(value, dict):
            return {key: self._without(item, is_own) for key, item in value.items()}
        if not isinstance(value, str):
            return value
        start, cut, _ = value.strip().partition("\n[truncated: ")
        long = (text for text in self._texts if len(text) >= DISTINCT_CHARS)
        holds_it = any(text in value or (start and cut and text.startswith(start)) for text in long)
        is_it = is_own and (value == self._id or value.strip()[:START_CHARS] in self._texts)
        return ERASED if holds_it or is_it else value

    def _breaks_off_in_text(self, arguments: Any) -> bool:
        strings = re.split(r'(?<!\\)"', arguments) if isinstance(arguments, str) else [""]
        end = strings[-1].rstrip()
        is_cut_off = len(end) >= CUT_OFF_CHARS and any(t.startswith(end) for t in self._texts)
        return is_cut_off or not self._texts.isdisjoint(strings)


async def erase(db: Database, memory_id: str, author: store.Author) -> dict[str, Any]:
    memory = await db.write(edits.delete, memory_id, author)  # no search copies it from here on
    await asyncio.sleep(BACKLOG_SECONDS)
    texts = [version["text"] for version in memory["versions"]]
    copies = await asyncio.to_thread(Copies, memory_id, texts)
    ids = await asyncio.to_thread(_holding, db, copies, memory["user"])
    cleared, named = 0, list[dict[str, Any]]()
    for start in range(0, len(ids), REWRITE_ROWS):
        count, some = await db.write(_rewrite, ids[start : start + REWRITE_ROWS], copies)
        cleared, named = cleared + count, named + some
    seqs = select(memories.c.seq).where(memories.c.id == memory_id)
    await db.write(lambda db: store.blank(db, db.scalars(seqs).all()))
    outcome, warnings = {"status": "erased", "id": memory_id, "calls_cleared": cleared}, []
    if elsewhere := [call for call in named if "state" not in call]:
        outcome["elsewhere"] = elsewhere[:NAMED]
    if remaining := [call for call in named if "state" in call]:
        outcome["remaining"] = remaining[:NAMED]
        warnings.append(f"{len(remaining)} calls that may still run hold its text. Erase them too.")
    if not await db.empty_wal():
        warnings.append(
            "A long read, such as a backup, keeps old pages in the database's files for now. "
            "They go at the next erasure, or when the service stops."
        )
    return outcome | ({"warning": " ".join(warnings)} if warnings else {})


async def blank_group(db: Database, group: str) -> int:
    """Take all text out of the `memory` calls that were made for a group. Returns how many."""
    await asyncio.sleep(BACKLOG_SECONDS)
    has_text = type_coerce(calls.c.arguments, Text).is_distinct_from(json_text(ERASED))
    query = select(calls.c.id).filter_by(group_id=group, tool="memory").where(has_text)
    ids, count = await db.read(lambda db: db.scalars(query).all()), 0
    for start in range(0, len(ids), REWRITE_ROWS):
        count += len(await db.write(blank_calls, ids[start : start + REWRITE_ROWS]))
    return count


def blank_calls(db: Connection, ids: Collection[str]) -> list[str]:
    """Take all text out of those of these calls that have ended, and return their ids."""
    ended = [call for call in _calls(db, ids) if call.state not in OPEN]
    for call in ended:
        db.execute(calls.update().where(calls.c.id == call.id), _blanked(call))
    return [call.id for call in ended]


def _blanked(call: CallRecord) -> dict[str, Any]:
    """The call's fields with no text. Only an error's code stays."""
    result = {"message": ERASED} | ({"error": call.error} if call.error else {})
    return dict.fromkeys(FIELDS) | {"arguments": ERASED, "long_bytes": None, "result": result}


def _calls(db: Connection, ids: Collection[str], to_change: bool = True) -> list[CallRecord]:
    query = select(calls).where(calls.c.id.in_(ids))
    return records(db.execute(query.with_for_update() if to_change else query))


def _holding(database: Database, copies: Copies, user: str | None) -> list[str]:
    """The ids of the calls that hold a copy. No snapshot stays open for long."""
    stored = reduce(add, (func.coalesce(type_coerce(calls.c[name], Text), "") for name in FIELDS))
    query = select(calls.c.id, stored).order_by(calls.c.id).limit(SCAN_ROWS)
    query, ids, after = query.filter_by(user_id=user) if user else query, list[str](), ""
    while True:
        with database.snapshot() as db:
            if not (rows := db.execute(query.where(calls.c.id > after)).all()):
                return ids
            likely = {id for piece in copies.pieces for id, text in rows if piece in text}
            found, after = _calls(db, likely, to_change=False), rows[-1].id
        ids += [call.id for call in found if copies.erased_from(call)]


def _rewrite(db: Connection, ids: list[str], copies: Copies) -> tuple[int, list[dict[str, Any]]]:
    """Erase the copies. Returns how many calls changed, and those that passed it on or were left.

    A call that may still run is left, and has its `state`: it would run with the erased text.
    """
    changed, named = 0, []
    for call in _calls(db, ids):
        which = {"call_id": call.id, "profile": call.profile, "tool": call.tool}
        if call.state in OPEN or call.retryable:
            named.append({**which, "state": call.state})
        elif values := copies.erased_from(call):
            changed += db.execute(calls.update().where(calls.c.id == call.id), values).rowcount
            if call.ok and call.tool != "memory" and values["arguments"] != call.arguments:
                named.append(which)
    return changed, named
