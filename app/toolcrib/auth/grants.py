"""What the OAuth server stores: clients, codes and refresh tokens. An access token is a key."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from sqlalchemy import Connection, select

from toolcrib.auth import keys
from toolcrib.core import times
from toolcrib.db import lock, tables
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
    details: dict[str, Any] | None = db.scalar(
        select(clients.c.details).where(clients.c.id == client_id)
    )
    return details


def add_code(db: Connection, grant: Grant) -> str:
    return _add_secret(db, grant, "code", CODE_SECONDS)


def find(db: Connection, kind: SecretKind, secret: str) -> Grant | None:
    """The grant of a secret that has not expired. It may be spent, which `redeem` finds out."""
    return _grant(db, secrets.c.digest == keys.hashed(secret), secrets.c.kind == kind)


def of_access_token(db: Connection, token: str) -> Grant | None:
    grant_id = select(tables.keys.c.grant_id).where(tables.keys.c.digest == keys.hashed(token))
    return _grant(db, secrets.c.grant_id == grant_id.scalar_subquery())


def with_id(db: Connection, grant_id: str) -> Grant | None:
    return _grant(db, secrets.c.grant_id == grant_id)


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
    token = keys.create(
        db,
        "oauth",
        grant.profile,
        expires_in=ACCESS_SECONDS,
        user_id=grant.user,
        parent=grant.key_digest,
        grant_id=grant.id,
    )
    return token["key"], _add_secret(db, grant, "refresh", REFRESH_SECONDS)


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


def _add_secret(db: Connection, grant: Grant, kind: SecretKind, seconds: int) -> str:
    db.execute(secrets.delete().where(secrets.c.expires_at < times.now()))
    secret = keys.generate()
    row = {"digest": keys.hashed(secret), "kind": kind, "expires_at": times.after(seconds)}
    of_grant = {"grant_id": grant.id, "user_id": grant.user, "details": asdict(grant)}
    db.execute(secrets.insert(), row | of_grant)
    return secret


def _grant(db: Connection, *conditions: Any) -> Grant | None:
    live = select(secrets.c.details).where(*conditions, secrets.c.expires_at > times.now())
    details = db.scalar(live.limit(1))
    return Grant(**details) if details else None
