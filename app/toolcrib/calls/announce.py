"""A call's line in the service's log. Its arguments and result stay in the database."""

import logging

from toolcrib.calls.store import Entry

log = logging.getLogger("toolcrib.calls")


def announce(entry: Entry) -> Entry:
    # A line for each plain success would cost a fifth of a small call, and say nothing new.
    level = logging.DEBUG if entry.ok and entry.decided_by is None else logging.INFO
    if not log.isEnabledFor(level):
        return entry
    fields = {
        "call_id": entry.id,
        "profile": entry.profile,
        "tool": entry.tool,
        "action": entry.action or None,
        "state": entry.state,
        "ok": entry.ok,
        "error": entry.error,
        "duration_ms": entry.duration_ms,
        "decided_by": entry.decided_by,
    }
    log.log(level, "call", extra={"fields": fields})
    return entry
