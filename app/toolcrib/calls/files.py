"""The files of calls' results. They are kept apart from the log's rows, and go with them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, exists, select

from toolcrib.calls.record import CallRecord, id_at
from toolcrib.core.caller import Owner
from toolcrib.db import files as stored
from toolcrib.db.tables import call_files, calls
from toolcrib.toolkit.result import File, Result

MAX_FILES = 50
MAX_BYTES = 20 * 1024 * 1024


def within_limits(result: Result) -> Result:
    """Leave out the files past the limits, and say so. The call has run, so it does not fail."""
    room, kept = MAX_BYTES, []
    for file in result.files[:MAX_FILES]:
        if (room := room - len(file.data)) < 0:
            break
        kept.append(file)
    if not (left := result.files[len(kept) :]):
        return result
    note = (
        f"[Left out: {len(left)} of the files, from {left[0].name[:200]} on. "
        f"A result may have {MAX_FILES} files, of {MAX_BYTES >> 20} MB in all.]"
    )
    value = f"{result.value}\n{note}" if isinstance(result.value, str) else [note, result.value]
    # MCP's form refers to every file, so it goes too.
    return replace(result, value=value, files=kept, structured=None)


def with_paths(value: Any, files: Sequence[File], paths: Sequence[str | None]) -> Any:
    """The result, with the path at which each of its files was saved."""
    left = [(file.reference(), path) for file, path in zip(files, paths, strict=True) if path]

    def named(item: Any) -> Any:
        for at, (reference, _) in enumerate(left):
            if item == reference:
                return {**item, "path": left.pop(at)[1]}
        if isinstance(item, dict):
            return {key: named(each) for key, each in item.items()}
        return list(map(named, item)) if isinstance(item, list) else item

    value = named(value)
    # A mounted server's text has no references to fill.
    note = "".join(f"\n[{reference['file']} is saved as {path}]" for reference, path in left)
    return value + note if isinstance(value, str) else value


def save(db: Connection, record: CallRecord, files: Sequence[File]) -> None:
    parts = [(bytes(file.data), file.media_type, file.name) for file in files]
    stored.save(db, Owner(record.profile, record.user_id), record.id, parts)


def load(db: Connection, call_id: str) -> list[File]:
    query = stored.WITH_CONTENT.where(call_files.c.call_id == call_id).order_by("position")
    return [File(row.data, row.media_type, row.name) for row in db.execute(query)]


def prune_orphans(db: Connection, before: int, limit: int) -> int:
    """Delete old files whose call never reached the log, as after a crash."""
    owner = call_files.c.call_id
    orphans = select(owner).where(owner < id_at(before), ~exists().where(calls.c.id == owner))
    ids = db.scalars(orphans.limit(limit)).all()
    return stored.delete(db, ids) if ids else 0
