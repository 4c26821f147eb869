"""Connections: logins to mounts, and the clients that hold an OAuth grant of ours."""

from typing import Any

from sqlalchemy import Connection, func, select

from toolcrib.auth import grants
from toolcrib.core import times
from toolcrib.db.paging import Page, page_of
from toolcrib.db.tables import keys, oauth_secrets, secrets

Item = dict[str, Any]


def page(
    db: Connection, operator_digest: str, user: str | None, cursor: str | None, limit: int
) -> Page:
    """In the order of their ids. A grant whose key is gone is left out, as it has ended."""
    logins = select(secrets).where(secrets.c.kind == "login", secrets.c.id > (cursor or ""))
    grant_id, ends_at = oauth_secrets.c.grant_id, func.max(oauth_secrets.c.expires_at)
    granted = select(grant_id, ends_at.label("ends_at")).where(grant_id > (cursor or ""))
    granted = granted.where(oauth_secrets.c.kind == "refresh").group_by(grant_id)
    if user is not None:
        logins = logins.where(secrets.c.user_id == user)
        granted = granted.where(oauth_secrets.c.user_id == user)
    found = [
        *db.execute(logins.order_by(secrets.c.id).limit(limit + 1)),
        *db.execute(granted.order_by(grant_id).limit(limit + 1)),
    ]

    def view(row: Any) -> Item:
        if "ends_at" in row._fields:
            return _client(db, row.grant_id, row.ends_at, operator_digest)
        named = {"id": row.id, "kind": "login", "user": row.user_id, "name": row.name}
        return {**named, "profile": None, "key": None, "last_used_at": times.iso(row.used_at)}

    whole = page_of(sorted(found, key=lambda row: row[0]), limit, view, lambda row: row[0])
    return Page(list(filter(None, whole.items)), whole.next)


def login(db: Connection, login_id: str) -> tuple[str, str | None] | None:
    """The mount and the user of this login."""
    row = db.execute(select(secrets).filter_by(id=login_id, kind="login")).first()
    return (row.name, row.user_id) if row else None


def end(db: Connection, connection_id: str) -> bool:
    """Returns whether there was such a connection."""
    deleted = db.execute(secrets.delete().filter_by(id=connection_id, kind="login")).rowcount
    return bool(deleted or grants.end(db, connection_id))


def _client(db: Connection, grant_id: str, ends_at: int, operator_digest: str) -> Item:
    if (grant := grants.with_id(db, grant_id)) is None:
        return {}
    key = db.scalar(select(keys.c.id).where(keys.c.digest == grant.key_digest))
    if key is None and grant.key_digest != operator_digest:
        return {}
    refreshed_at = ends_at - grants.REFRESH_SECONDS * times.SECOND
    used_at = db.scalar(select(func.max(keys.c.last_used_at)).where(keys.c.grant_id == grant_id))
    return {
        "id": grant_id,
        "kind": "client",
        "user": grant.user,
        "name": (grants.client(db, grant.client_id) or {}).get("client_name") or grant.client_id,
        "profile": grant.profile,
        "key": key or "operator",
        "last_used_at": times.iso(max(used_at or 0, refreshed_at)),
    }
