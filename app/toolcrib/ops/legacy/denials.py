"""Denied calls as the older runtime's boundary events."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Annotated, Any

from pydantic import Field
from sqlalchemy import Connection, select

from toolcrib.calls import store as calls
from toolcrib.calls.record import CallRecord, id_at, time_of
from toolcrib.core import times
from toolcrib.db.rows import IfValid, Instant, Line, Name, digest
from toolcrib.db.tables import calls as table


class DenialLine(Line):
    profile: str = Field("", max_length=200)
    requested_capability: str = Field(max_length=200)
    timestamp: Instant
    tool_args: Any = None
    denial_payload: Any = None
    call_id: str = ""
    user_id: Annotated[Name | None, IfValid] = Field(None, alias="user")


def with_ids(lines: Iterable[DenialLine]) -> Iterator[DenialLine]:
    """Identical rows are separate events, so an id comes from a row and its count in the file."""
    # The counts are kept in a scratch database on disk, as a file may be of any length.
    with closing(sqlite3.connect("", check_same_thread=False)) as scratch:
        scratch.execute("CREATE TABLE seen (row TEXT PRIMARY KEY, n INTEGER)")
        count = "INSERT INTO seen VALUES (?, 1) ON CONFLICT DO UPDATE SET n = n + 1 RETURNING n"
        for line in lines:
            if time_of(line.call_id) is None:
                mark = digest(line.original)
                nth = scratch.execute(count, [mark]).fetchone()
                line.call_id = id_at(line.timestamp, digest([mark, nth])[:9])
            yield line


def save(db: Connection, lines: Sequence[DenialLine]) -> Counter[str]:
    new = {line.call_id: line for line in lines}
    for known in db.scalars(select(table.c.id).where(table.c.id.in_(new))).all():
        del new[known]
    if new:
        calls.add_all(db, [_entry(line).as_stored() for line in new.values()])
    return Counter(added=len(new), known=len(lines) - len(new))


def _entry(line: DenialLine) -> CallRecord:
    return CallRecord(
        line.profile,
        line.requested_capability,
        line.tool_args,
        id=line.call_id,
        state="done",
        ok=False,
        denied=True,
        result=line.denial_payload,
        started_at=line.timestamp,
        original=line.original,
        user_id=line.user_id,
    )


def export(db: Connection) -> Iterator[dict[str, Any]]:
    query = select(table).where(calls.FAILED, table.c.denied).order_by(table.c.id)
    for call in db.execute(query.execution_options(yield_per=1000)):
        # An erased user's call has no result.
        yield call.original or {
            "type": "boundary_request",
            "profile": call.profile,
            "tick_index": call.burst_tick,
            "requested_capability": (call.result or {}).get("tool", call.tool),
            "reason": "Not on the allowlist.",
            "risk_level": "med",
            "proposed_limits": {},
            "timestamp": times.iso(call.started_at),
            "tool_args": call.arguments,
            "denial_payload": call.result,
            "call_id": call.id,
            **({"user": call.user_id} if call.user_id else {}),
        }
