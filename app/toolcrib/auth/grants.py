"""The OAuth server's clients and grants, and the list of connections. An access token is a key."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from sqlalchemy import Connection, func, select

from toolcrib.auth import keys, users
from toolcrib.core import times
from toolcrib.db import lock, tables
from toolcrib.db.paging import Item, Page, page_of
from toolcrib.db.rows import AnyRow
from toolcrib.db.tables import oauth_clients as clients
from toolcrib.db.tables import oauth_secrets as secrets

CODE_SECONDS = 300
ACCESS_SECONDS = 3600
REFRESH_SECONDS = 90 * 86_400
SPENT_SECONDS = 7 * 86_400
"""How long a used secret is remembered, so that its reuse ends the grant."""
GRACE_SECONDS = 10
"""For this long a refresh token serves again, as clients send it from several requests at once."""
NEW_CLIENT_SECONDS = 30 * 86_400
USED_CLIENT_SECONDS = 400 * 86_400
MAX_NEW_CLIENTS = 10_000
"""Anyone may register, so those who have never had a token are bounded."""

SecretKind = Literal["code", "refresh"]


@dataclass(frozen=True)
class Grant:
    """One consent: this client may use this profile's MCP route, while the key stands."""

    id: str
    client_id: str
    profile: str
    user: str | None
    key_digest: str
    request: dict[str, Any]
    """The authorization request's PKCE challenge, redirect URI and scopes."""


def add_client(db: Connection, client_id: str, details: dict[str, Any]) -> None:
    expires_at = times.after(NEW_CLIENT_SECONDS)
    db.execute(clients.insert(), {"id": client_id, "details": details, "expires_at": expires_at})
    unused = select(clients.c.expires_at).where(clients.c.expires_at <= expires_at)
    excess = db.scalar(
        unused.order_by(clients.c.expires_at.desc()).offset(MAX_NEW_CLIENTS).limit(1)
    )
    db.execute(clients.delete().where(clients.c.expires_at <= max(excess or 0, times.now())))


def client(db: Connection, client_id: str) -> dict[str, Any] | None:
    return db.scalars(select(clients.c.details).filter_by(id=client_id)).first()


def find(db: Connection, kind: SecretKind, secret: str) -> Grant | None:
    """The grant of a secret that has not expired. It may be spent, which `redeem` finds out."""
    return _grant(db, secrets.c.digest == keys.hashed(secret), secrets.c.kind == kind)


def of_access_token(db: Connection, token: str) -> Grant | None:
    grant_id = select(tables.keys.c.grant_id).where(tables.keys.c.digest == keys.hashed(token))
    return _grant(db, secrets.c.grant_id == grant_id.scalar_subquery())


def redeem(db: Connection, grant: Grant, secret: str) -> tuple[str, str] | None:
    """Spend a code or refresh token on a new access token and refresh token.

    One that was spent already has been copied, so the whole grant ends (OAuth 2.1, 4.3.1).
    """
    lock(db, f"grant/{grant.id}")
    unspent = (secrets.c.digest == keys.hashed(secret), secrets.c.used_at.is_(None))
    spent = {"used_at": times.now(), "expires_at": times.after(SPENT_SECONDS)}
    was_unspent = db.execute(secrets.update().where(*unspent), spent).rowcount
    if not (was_unspent or _in_grace(db, grant, secret)):
        end(db, grant.id)
        return None
    in_use = {"expires_at": times.after(USED_CLIENT_SECONDS)}
    db.execute(clients.update().where(clients.c.id == grant.client_id), in_use)
    of_grant = {"user_id": grant.user, "parent": grant.key_digest, "grant_id": grant.id}
    token = keys.create(db, "oauth", grant.profile, expires_in=ACCESS_SECONDS, **of_grant)
    return token["key"], add_secret(db, grant, "refresh")


def end(db: Connection, grant_id: str) -> bool:
    """Returns whether there was such a grant."""
    lock(db, f"grant/{grant_id}")  # or a token that is being made would outlive it
    deleted = db.execute(secrets.delete().where(secrets.c.grant_id == grant_id)).rowcount
    keys.revoke_where(db, tables.keys.c.grant_id == grant_id)
    return deleted > 0


def end_all(db: Connection, profile: str) -> None:
    for grant in db.scalars(select(secrets.c.details).distinct()).all():
        if grant["profile"] == profile:
            end(db, grant["id"])


def _in_grace(db: Connection, grant: Grant, secret: str) -> bool:
    """Whether this is the refresh token that the grant spent last, and only just now."""
    lately = secrets.c.grant_id == grant.id, secrets.c.used_at > times.after(-GRACE_SECONDS)
    last = db.execute(select(secrets).where(*lately).order_by(secrets.c.used_at.desc())).first()
    return last is not None and (last.kind, last.digest) == ("refresh", keys.hashed(secret))


def add_secret(db: Connection, grant: Grant, kind: SecretKind) -> str:
    db.execute(secrets.delete().where(secrets.c.expires_at < times.now()))
    secret, seconds = keys.generate(), CODE_SECONDS if kind == "code" else REFRESH_SECONDS
    row = {"digest": keys.hashed(secret), "kind": kind, "expires_at": times.after(seconds)}
    of_grant = {"grant_id": grant.id, "user_id": grant.user, "details": asdict(grant)}
    db.execute(secrets.insert(), row | of_grant)
    return secret


def _grant(db: Connection, *conditions: Any) -> Grant | None:
    live = select(secrets.c.details).where(*conditions, secrets.c.expires_at > times.now())
    details = db.scalar(live.limit(1))
    return Grant(**details) if details else None


def connections(
    db: Connection,
    operator_digest: str,
    profile: str | None,
    user: str | None,
    group: str | None,
    cursor: str | None,
    limit: int,
) -> Page:
    """Logins and grants, by id. A grant whose key is gone has ended, and is left out."""
    whose = {} if user is None else {"user_id": user}
    logins = select(tables.secrets).filter_by(kind="login", **whose)
    uses = select(func.max(tables.keys.c.last_used_at)).filter_by(grant_id=secrets.c.grant_id)
    grants = select(
        secrets.c.grant_id.label("id"),
        func.max(secrets.c.details).label("details"),  # all of a grant's rows have the same
        ends_at := func.max(secrets.c.expires_at).label("ends_at"),
        uses.label("used_at"),
    ).filter_by(kind="refresh", **whose)
    if group is not None:
        logins = logins.where(tables.secrets.c.user_id.in_(users.members(group)))
        grants = grants.where(secrets.c.user_id.in_(users.members(group)))
    found: list[AnyRow] = []
    for query in (logins, grants.group_by(secrets.c.grant_id).having(ends_at > times.now())):
        key = query.selected_columns.id
        found += db.execute(query.where(key > (cursor or "")).order_by(key).limit(limit + 1))
    granted = {row.id: Grant(**row.details) for row in found if "details" in row._fields}
    consenters = keys.find(db, [each.key_digest for each in granted.values()])
    key_ids = {digest: key.id for digest, key in consenters.items()}
    key_ids[operator_digest] = "operator"
    by_id = clients.c.id.in_({each.client_id for each in granted.values()})
    names = {c.id: c.details.get("client_name") for c in db.execute(select(clients).where(by_id))}

    def view(row: AnyRow) -> Item:
        if (grant := granted.get(row.id)) is None:
            named = {"id": row.id, "kind": "login", "user": row.user_id, "name": row.name}
            return {**named, "profile": None, "key": None, "last_used_at": times.iso(row.used_at)}
        refreshed_at = row.ends_at - REFRESH_SECONDS * times.SECOND
        return {
            "id": row.id,
            "kind": "client",
            "user": grant.user,
            "name": names.get(grant.client_id) or grant.client_id,
            "profile": grant.profile,
            "key": key_ids.get(grant.key_digest),
            "last_used_at": times.iso(max(row.used_at or 0, refreshed_at)),
        }

    whole = page_of(sorted(found, key=lambda row: row.id), limit, view, lambda row: row.id)
    live = (each for each in whole.items if each["kind"] == "login" or each["key"])
    return Page([each for each in live if profile in (None, each["profile"])], whole.next)


def login(db: Connection, login_id: str) -> AnyRow | None:
    return db.execute(select(tables.secrets).filter_by(id=login_id, kind="login")).first()


def end_connection(db: Connection, connection_id: str) -> bool:
    """Returns whether there was such a login or grant."""
    deleted = db.execute(tables.secrets.delete().filter_by(id=connection_id, kind="login")).rowcount
    return bool(deleted or end(db, connection_id))
