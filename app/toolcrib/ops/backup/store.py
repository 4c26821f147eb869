"""What a restore brings back that has ended since: keys, users and held calls."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, inspect, select

from toolcrib.calls import store as call_store
from toolcrib.calls.record import HELD
from toolcrib.core import times
from toolcrib.core.errors import ToolError
from toolcrib.db.tables import calls, keys, users

_MAY_HAVE_RUN = ToolError(
    "OUTCOME_UNKNOWN",
    "This call waited for approval when a backup was made, which has been restored. It may have "
    "run since, and can no longer be approved. Check before you repeat it.",
)


@dataclass(frozen=True)
class InForce:
    """What is in force in one database."""

    keys: set[str]
    users: set[str]
    held: dict[str, Any]
    """The arguments of each held call, by its id."""


def in_force(db: Connection) -> InForce | None:
    """None for a database that is empty, or from before there were users."""
    if not inspect(db).has_table(users.name):
        return None
    held = db.execute(select(calls.c.id, calls.c.arguments).where(calls.c.state == HELD))
    return InForce(
        set(db.scalars(select(keys.c.id).where(keys.c.kind != "oauth"))),
        set(db.scalars(select(users.c.user_id))),
        {row.id: row.arguments for row in held},
    )


def end_held_calls(db: Connection, replaced: InForce | None) -> list[str]:
    """End each call that could be approved, unless it still waits in the replaced database."""
    waiting = replaced.held if replaced else {}
    query = select(calls).where((calls.c.state == HELD) | (calls.c.held_until > times.now()))
    ended = []
    for call in call_store.records(db.execute(query)):
        still_waits = call.id in waiting and waiting[call.id] == call.arguments
        if (call.state == HELD or call.retryable) and not still_waits:
            call_store.move(db, call.ended(False, _MAY_HAVE_RUN.result, "unknown"), [call.state])
            ended.append(f"{call.id} ({call.profile}, {call.tool})")
    return ended
