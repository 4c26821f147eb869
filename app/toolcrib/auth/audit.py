"""The audit: what people did. It is never pruned, and only an erasure changes an entry."""

import getpass
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, func, select

from toolcrib.auth import users
from toolcrib.auth.identity import Identity
from toolcrib.core import times
from toolcrib.db import lock_user
from toolcrib.db.paging import Page, newest_page
from toolcrib.db.rows import AnyRow
from toolcrib.db.tables import audit

P = ParamSpec("P")
T = TypeVar("T")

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
    who = {"kind": by.kind, "name": by.person, "key_id": by.id}
    what = {"act": act, "target": target, "profile": profile, "user_id": user, "details": details}
    db.execute(audit.insert(), {"created_at": times.now(), **who, **what})


def recorded(
    change: Callable[Concatenate[Connection, P], T], by: Identity, act: str, target: str
) -> Callable[Concatenate[Connection, P], T]:
    """A store's function that also records its act, unless it raises."""

    def change_and_record(db: Connection, /, *args: P.args, **kwargs: P.kwargs) -> T:
        result = change(db, *args, **kwargs)
        record(db, by, act, target)
        return result

    return change_and_record


def at_command_line() -> Identity:
    """Whoever runs this command, by their account's name."""
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have none
        name = "operator"
    return Identity("operator", name, "command line")


def page(
    db: Connection,
    /,
    cursor: str | None,
    limit: int,
    since: int | None,
    until: int | None,
    **equal: str | None,
) -> Page:
    """Newest first. An `act` may be either half of one, such as `key` or `approved`."""
    query = select(audit).where(audit.c.created_at >= (since or 0))
    if until is not None:
        query = query.where(audit.c.created_at < until)
    if act := equal.pop("act"):
        query = query.where(
            ("." + audit.c.act + ".").icontains(f".{act.strip()}.", autoescape=True)
        )
    if by := equal.pop("by"):
        query = query.where(func.lower(audit.c.name) == func.lower(by.strip()))
    if group := equal.pop("group"):
        query = query.where(audit.c.user_id.in_(users.members(group)))
    columns = {"user": "user_id"}
    given = {columns.get(name, name): value for name, value in equal.items() if value is not None}
    return newest_page(db, audit, query.filter_by(**given), cursor, limit, _view)


def _view(row: AnyRow) -> dict[str, Any]:
    who = {"by": row.name, "kind": row.kind, "key": row.key_id}
    what = {"act": row.act, "target": row.target, "profile": row.profile, "user": row.user_id}
    return {"id": row.seq, "at": times.iso(row.created_at), **who, **what, "details": row.details}
