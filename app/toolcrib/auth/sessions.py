"""The console's logins. As with keys, only a cookie's hash is kept."""

import secrets

from sqlalchemy import Connection, select

from toolcrib.auth.keys import hashed
from toolcrib.core import times
from toolcrib.db.tables import sessions


def begin(db: Connection, key_digest: str, seconds: int) -> str:
    db.execute(sessions.delete().where(sessions.c.expires_at < times.now()))
    cookie = secrets.token_urlsafe(32)
    row = {"digest": hashed(cookie), "key_digest": key_digest, "expires_at": times.after(seconds)}
    db.execute(sessions.insert(), row)
    return cookie


def key_of(db: Connection, cookie: str) -> str | None:
    """The hash of the key that logged in."""
    live = (sessions.c.digest == hashed(cookie), sessions.c.expires_at > times.now())
    key: str | None = db.scalar(select(sessions.c.key_digest).where(*live))
    return key


def end(db: Connection, cookie: str) -> None:
    db.execute(sessions.delete().where(sessions.c.digest == hashed(cookie)))
