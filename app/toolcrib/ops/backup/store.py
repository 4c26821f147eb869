"""What a restore brings back that has ended since: keys, users, secrets and held calls."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, inspect, select

from toolcrib.calls import store as call_store
from toolcrib.calls.record import HELD
from toolcrib.core import times
from toolcrib.core.errors import ToolError
from toolcrib.db.tables import calls, keys, mcp_state, oauth_secrets, secrets, users

InForce = dict[str, list[Any]]
"""The rows of each query below that a database can answer. An older one lacks some tables."""

_QUERIES = {
    "keys": select(keys.c.id).where(keys.c.kind != "oauth"),
    "users": select(users.c.user_id),
    "secrets and logins": select(*secrets.c["kind", "name", "user_id", "value"]).where(
        secrets.c.kind != "login_step"
    ),
    "logins of 0.2.0": select(mcp_state.c.key).where(mcp_state.c.key.like("login/%/tokens/%")),
    "MCP clients' grants": select(oauth_secrets.c.grant_id).filter_by(kind="refresh").distinct(),
    "held calls": select(calls.c.id, calls.c.arguments).where(calls.c.state == HELD),
}
# The heading of those that are back, and how to name a row.
_REPORTED = {
    "keys": ("Revoked keys that work again", "{0}"),
    "users": ("Erased users who are back", "{0!r}"),
    "secrets and logins": ("Deleted or changed secrets that are back", "{0} {1} (user {2!r})"),
    "logins of 0.2.0": ("Logins that may have ended, and are back", "{0}"),
    "MCP clients' grants": ("Ended connections that work again", "{0}"),
}
_MAY_HAVE_RUN = ToolError(
    "OUTCOME_UNKNOWN",
    "This call waited for approval when a backup was made, which has been restored. It may have "
    "run since, and can no longer be approved. Check before you repeat it.",
)


def in_force(db: Connection) -> InForce:
    tables = inspect(db).get_table_names()
    return {
        what: list(db.execute(query))
        for what, query in _QUERIES.items()
        if str(query.get_final_froms()[0]) in tables
    }


def came_back(db: Connection, replaced: InForce) -> Iterator[str]:
    """End the calls that may have run since the backup, and say what else is in force again."""
    if ended := _end_held_calls(db, dict(replaced.get("held calls", []))):
        yield f"Held calls that may have run since, and are now 'unknown': {', '.join(ended)}"
    yield "Tasks that were done since wait again, and memories that were deleted are back."
    restored = in_force(db)
    for what, (heading, name) in _REPORTED.items():
        if back := {*restored[what]} - {*replaced.get(what, ())}:
            if what in replaced:
                yield f"{heading}: {', '.join(sorted(name.format(*row) for row in back))}"
            else:
                yield f"All of its {what} are back ({len(back):,}). Remove any removed since."


def _end_held_calls(db: Connection, waiting: dict[str, Any]) -> list[str]:
    """End each call that could be approved, unless it still waits with these arguments."""
    query = select(calls).where((calls.c.state == HELD) | (calls.c.held_until > times.now()))
    ended = []
    for call in call_store.records(db.execute(query)):
        still_waits = call.id in waiting and waiting[call.id] == call.arguments
        if (call.state == HELD or call.retryable) and not still_waits:
            call_store.move(db, call.ended(False, _MAY_HAVE_RUN.result, "unknown"), [call.state])
            ended.append(f"{call.id} ({call.profile}, {call.tool})")
    return ended
