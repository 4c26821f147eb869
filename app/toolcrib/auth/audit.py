"""The audit: what people did. It is never pruned, and only an erasure changes an entry."""

import getpass
from typing import Any

from sqlalchemy import Connection

from toolcrib.auth.identity import Identity
from toolcrib.core import times
from toolcrib.db import lock_user
from toolcrib.db.tables import audit

ERASED = {"user_id": None, "details": None}
"""What an erasure leaves of a user's entries is that the act happened, and who did it."""


def record(
    db: Connection,
    /,
    by: Identity,
    act: str,
    target: str | None = None,
    *,
    profile: str | None = None,
    user: str | None = None,
    **details: Any,
) -> None:
    """Record an act, such as `key.revoked`, in the transaction that does it.

    `target` is the id or name of what was acted on. It outlasts an erasure, so a user's text
    belongs in `details`, with their id in `user`. No secret belongs in either.
    """
    lock_user(db, user := user or by.user)
    who = {"kind": by.kind, "name": "user" if by.user else by.name, "key_id": by.id}
    what = {"act": act, "target": target, "profile": profile, "user_id": user, "details": details}
    db.execute(audit.insert(), {"created_at": times.now(), **who, **what})


def at_command_line() -> Identity:
    """Whoever runs this command, by their account's name."""
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have none
        name = "operator"
    return Identity("operator", name, "command line")
