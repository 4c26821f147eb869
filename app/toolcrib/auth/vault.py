"""The one store of secrets: users' own, logins to mounts, and mail's refresh tokens.

Values are encrypted with Fernet. The database records the fingerprint of the key that encrypts
them all, so a process that lacks that key stores nothing which the others could not read.
"""

import asyncio
import base64
import hashlib
import json
import logging
import os
import time
from contextlib import suppress
from secrets import token_urlsafe
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from cryptography.fernet import Fernet, InvalidToken
from filelock import FileLock
from sqlalchemy import Connection, bindparam, exists, or_, select

from toolcrib.auth import users
from toolcrib.core import times
from toolcrib.core.caller import user_folder
from toolcrib.core.errors import ToolError, Unavailable
from toolcrib.core.files import read_text, write_atomically
from toolcrib.core.home import Home
from toolcrib.db import Database, Lookup, lock, lock_user
from toolcrib.db.rows import AnyRow, digest, new_id
from toolcrib.db.tables import mcp_state, secret_key, secrets

log = logging.getLogger(__name__)

VARIABLE = "TOOLCRIB_SECRET_KEY"
KEY_CHARS = 32
FRESH_SECONDS = 0.25
"""How long a worker trusts its cache. Whoever changes a secret waits as long, so none is stale."""
CACHED = 10_000
_LIVE = select(secrets).where(
    secrets.c.id.in_(bindparam("ids", expanding=True)),
    or_(secrets.c.expires_at.is_(None), secrets.c.expires_at > bindparam("now")),
)
_IN_CLEAR = mcp_state.c.key.startswith("login/")
"""Where 0.2.0 kept the operator's logins."""
_WRONG_KEY = (
    f"This server lacks the key that encrypts the stored secrets. Give it in {VARIABLE}, or "
    "else in data/secret.key. If it is lost for good, run 'toolcrib keys forget-secrets'."
)


class Place(NamedTuple):
    """Where a value is kept. `key` alone finds it, and the rest is for lists and erasure."""

    key: str
    kind: Literal["secret", "login", "login_step", "mail"]
    name: str
    user: str | None = None

    @classmethod
    def of_secret(cls, user: str, name: str) -> "Place":
        return cls(f"secret/{user_folder(user)}/{name}", "secret", name, user)

    @classmethod
    def of_login(cls, sdk_key: str, mount: str, user: str | None = None) -> "Place":
        return cls(sdk_key, "login" if "/tokens/" in sdk_key else "login_step", mount, user)

    @property
    def id(self) -> str:
        return digest(self.key)


class Vault:
    """Its methods raise ToolError if the key is missing or wrong."""

    def __init__(self, home: Home, db: Database) -> None:
        self._home = home
        self._db = db
        self._rows = Lookup(db, _live)
        self._ciphers: dict[str, Fernet] = {}
        """By fingerprint, in the order given."""
        self._cache: dict[tuple[str, str], str] = {}
        self._revision: str | None = None
        self._fresh_until = 0.0

    async def secret(self, user: str, name: str) -> str | None:
        """A user's secret. It is cached, since a query would add a third to an API's call."""
        if (now := time.monotonic()) > self._fresh_until:
            revision = await self._db.read(lambda db: db.scalar(select(secret_key.c.revision)))
            if revision != self._revision or len(self._cache) > CACHED:
                self._cache, self._revision = {}, revision
            self._fresh_until = now + FRESH_SECONDS
        cache = self._cache  # a value that is read across a change goes with the old cache
        if (user, name) not in cache and (value := await self.get(Place.of_secret(user, name))):
            cache[user, name] = value
        return cache.get((user, name))

    async def expire_caches(self) -> None:
        """For whoever has deleted secrets by other means, as an erasure does."""
        await self._db.write(_revise)
        await asyncio.sleep(FRESH_SECONDS)

    async def get(self, place: Place) -> str | None:
        if (row := await self._rows.get(place.id)) is None:
            return None
        if row.kind == "login" and (row.used_at or 0) < times.now() - times.MINUTE:
            used = (
                secrets.update().filter_by(id=place.id).values(used_at=times.now(), name=place.name)
            )
            with suppress(Unavailable):
                await self._db.write(lambda db: db.execute(used).rowcount)
        return self._decrypt(row.value)

    async def put(self, place: Place, value: str | None) -> bool:
        """Store the value, or delete it if that is None. Returns whether there was one before."""
        await self._choose_key(needed=value is not None)
        if had_one := await self._db.write(self._put, place, value):
            await asyncio.sleep(FRESH_SECONDS)
        return had_one

    async def replace(
        self, place: Place, expected: str | None, value: str | None, seconds: float | None = None
    ) -> bool:
        """As `put`, but only if the stored value is the expected one. Returns whether it was."""

        def replace(db: Connection) -> bool:
            _lock(db, place)
            row = _live(db, [place.id]).get(place.id)
            if is_expected := (row and self._decrypt(row.value)) == expected:
                self._put(db, place, value, seconds)
            return is_expected

        await self._choose_key(needed=value is not None)
        return await self._db.write(replace)

    async def update(self) -> None:
        """Encrypt with the first key whatever is in clear, or under another. Logs a failure."""
        try:
            in_clear = await self._db.read(lambda db: db.scalar(select(exists().where(_IN_CLEAR))))
            await self._choose_key(needed=bool(in_clear))
            recorded = await self._db.read(_fingerprint)
            if in_clear or recorded not in (None, next(iter(self._load_keys()), None)):
                await self._db.write(self._encrypt_all)
                await self._db.empty_wal()
        except ToolError as error:
            log.error("%s", error)

    async def prune(self) -> None:
        expired = secrets.delete().where(secrets.c.expires_at < times.now())
        await self._db.write(lambda db: db.execute(expired).rowcount)

    async def check(self) -> None:
        """Raise unless this process has the key that the database records, if any."""
        self._load_keys()
        await self._db.read(lambda db: _fingerprint(db) and self._cipher(db))

    def _put(
        self, db: Connection, place: Place, value: str | None, seconds: float | None = None
    ) -> bool:
        _lock(db, place)
        had_one = db.execute(secrets.delete().filter_by(id=place.id)).rowcount > 0
        if value is not None:
            row = {"id": place.id, "kind": place.kind, "name": place.name, "user_id": place.user}
            row["value"] = self._cipher(db).encrypt(value.encode()).decode()
            until = times.after(seconds) if seconds else None
            db.execute(secrets.insert(), {**row, "used_at": times.now(), "expires_at": until})
            users.note(db, [place.user] if place.user else [])
        if had_one and place.kind == "secret":
            _revise(db)
        return had_one

    def _encrypt_all(self, db: Connection) -> None:
        lock(db, "secret_key")
        self._cipher(db)
        first, cipher = next(iter(self._ciphers.items()))
        db.execute(secret_key.update(), {"fingerprint": first})
        for row in db.execute(select(secrets.c.id, secrets.c.value)).all():
            value = cipher.encrypt(self._decrypt(row.value).encode()).decode()
            db.execute(secrets.update().filter_by(id=row.id), {"value": value})
        for row in db.execute(mcp_state.delete().where(_IN_CLEAR).returning(mcp_state)).all():
            if row.expires_at is None:  # all else is a login that was begun, and not finished
                host = urlsplit(json.loads(row.value)["context"]["server_url"]).hostname
                self._put(db, Place.of_login(row.key.removeprefix("login/"), str(host)), row.value)

    async def _choose_key(self, needed: bool) -> None:
        """Record the first key, if the database has none. With no key given, make the file."""
        if needed and await self._db.read(_fingerprint) is None:
            await asyncio.to_thread(self._make_key)
            await self._db.write(_record, next(iter(self._load_keys())))

    def _make_key(self) -> None:
        with FileLock(self._home.data / "secret.lock"):
            if not self._load_keys():
                write_atomically(self._home.secret_key, f"{token_urlsafe(32)}\n".encode(), 0o600)

    def _load_keys(self) -> dict[str, Fernet]:
        given, file = os.environ.get(VARIABLE, "").strip(), self._home.secret_key
        try:
            given = given or (read_text(file).strip() if file.exists() else "")
        except OSError as error:
            raise _unusable(f"data/secret.key cannot be read: {error.strerror}.") from None
        texts = [each.strip() for each in given.split(",")] if given else []
        if any(len(text) < KEY_CHARS for text in texts):
            problem = f"Each key in {VARIABLE} or data/secret.key needs {KEY_CHARS} characters."
            raise _unusable(f"{problem} 'openssl rand -hex 32' makes one.")
        keys = (hashlib.sha256(text.encode()).digest() for text in texts)
        self._ciphers = {digest(key.hex()): Fernet(base64.urlsafe_b64encode(key)) for key in keys}
        return self._ciphers

    def _cipher(self, db: Connection) -> Fernet:
        """The key that the database records."""
        if (recorded := _fingerprint(db)) in self._ciphers or recorded in self._load_keys():
            return self._ciphers[str(recorded)]
        raise _unusable(_WRONG_KEY)

    def _decrypt(self, value: str) -> str:
        for reload in (False, True):  # the file may be new
            for cipher in (self._load_keys() if reload else self._ciphers).values():
                with suppress(InvalidToken):
                    return cipher.decrypt(value).decode()
        raise _unusable(_WRONG_KEY)


def names_of(db: Connection, user: str) -> list[str]:
    """The names of the user's secrets."""
    return sorted(db.scalars(select(secrets.c.name).filter_by(user_id=user, kind="secret")))


def forget_all(db: Connection) -> int:
    """The way on after the key is lost."""
    lock(db, "secret_key")
    db.execute(secret_key.delete())
    return db.execute(secrets.delete()).rowcount


def _live(db: Connection, ids: list[str]) -> dict[str, AnyRow]:
    return {row.id: row for row in db.execute(_LIVE, {"ids": ids, "now": times.now()})}


def _lock(db: Connection, place: Place) -> None:
    lock_user(db, place.user)
    lock(db, "secret_key", shared=True)
    lock(db, f"secret/{place.id}")


def _revise(db: Connection) -> None:
    db.execute(secret_key.update(), {"revision": new_id()})


def _fingerprint(db: Connection) -> str | None:
    fingerprint: str | None = db.scalar(select(secret_key.c.fingerprint))
    return fingerprint


def _record(db: Connection, fingerprint: str) -> None:
    lock(db, "secret_key")
    if _fingerprint(db) is None:
        db.execute(secret_key.insert(), {"fingerprint": fingerprint, "revision": new_id()})


def _unusable(message: str) -> ToolError:
    return ToolError("UNAVAILABLE", message, retryable=True)
