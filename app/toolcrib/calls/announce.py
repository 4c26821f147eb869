"""A call's line in the service's log. Its arguments and result stay in the database."""

import logging

from toolcrib.core.secrets import redact
from toolcrib.stores.calls import Entry

log = logging.getLogger("toolcrib.calls")


def announce(entry: Entry) -> Entry:
    if not log.isEnabledFor(logging.INFO):
        return entry
    failed = entry.ok is False and isinstance(entry.result, dict)
    fields = {
        "call_id": entry.id,
        "profile": entry.profile,
        "tool": redact(entry.tool) if entry.denied else entry.tool,
        "action": entry.action or None,
        "state": entry.state,
        "ok": entry.ok,
        "error": entry.result.get("error") if failed else None,
        "duration_ms": entry.duration_ms,
        "decided_by": entry.decided_by,
    }
    log.info("call", extra={"fields": fields})
    return entry
