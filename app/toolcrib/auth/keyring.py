"""Finding the holder of a bearer credential."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

from filelock import FileLock

from toolcrib.auth import keys
from toolcrib.auth.identity import OPERATOR, Identity, Unauthorized
from toolcrib.core import times
from toolcrib.core.background import every
from toolcrib.core.errors import Unavailable
from toolcrib.core.files import read_text, write_atomically
from toolcrib.core.home import Home
from toolcrib.core.settings import SettingsFile
from toolcrib.db import Database
from toolcrib.db.rows import AnyRow

if TYPE_CHECKING:
    from toolcrib.auth.tokens import Tokens

_BATCH = 1000
_ADVICE = "'toolcrib keys create' makes a key."


def operator_key(home: Home) -> str:
    """The key from the environment, or else from the home, where it is made at first need."""
    if key := os.environ.get("TOOLCRIB_OPERATOR_KEY", "").strip():
        return key
    with FileLock(home.data / "operator.lock"):
        if not (home.operator_key.exists() and read_text(home.operator_key).strip()):
            write_atomically(home.operator_key, f"{keys.generate()}\n".encode(), mode=0o600)
        return read_text(home.operator_key).strip()


class Keyring:
    """Every key's hash, in memory: a look-up in the database would cost more than the call.

    After the first read it follows `key_changes`, so no request's cost grows with the keys.
    """

    def __init__(self, home: Home, db: Database, settings: SettingsFile, no_auth: bool) -> None:
        self._settings = settings
        self._db = db
        self._no_auth = no_auth
        self._operator = {keys.hashed(operator_key(home)): OPERATOR}
        self._holders = dict(self._operator)
        self._refreshing = asyncio.Lock()
        self._read_at = 0.0
        self._last_change = 0
        self._synced_at = 0
        self._used: set[str] = set()
        self._tokens: Tokens | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self.refresh()
        async with every(1, self.refresh), every(10, self.save_uses), every(600, self._prune):
            yield
        with suppress(Unavailable):
            await self.save_uses()

    async def refresh(self) -> None:
        """Catch up with the database. Concurrent callers share a read begun after they asked."""
        asked_at = time.monotonic()
        async with self._refreshing:
            if self._read_at <= asked_at:
                self._read_at = time.monotonic()
                # After a long outage, changes that we never saw may have been pruned.
                if times.now() - self._synced_at > keys.CHANGES_KEPT // 2:
                    self._last_change, rows = await self._db.read(keys.holders)
                    self._holders = {row.digest: _identity(row) for row in rows} | self._operator
                while await self._apply_changes() == _BATCH:
                    pass
                self._synced_at = times.now()

    async def _apply_changes(self) -> int:
        changes = await self._db.read(keys.changes, self._last_change, _BATCH)
        for row in changes:
            self._last_change = row.seq
            if row.digest in self._operator:
                continue
            if row.id is None:
                self._holders.pop(row.digest, None)
            else:
                self._holders[row.digest] = _identity(row)
        return len(changes)

    async def save_uses(self) -> None:
        """Record which keys were used since the last time, in one write for many."""
        used, self._used = list(self._used), set()
        for start in range(0, len(used), _BATCH):
            await self._db.write(keys.mark_used, used[start : start + _BATCH], times.now())

    async def _prune(self) -> None:
        while await self._db.write(keys.prune, _BATCH) == _BATCH:
            pass

    async def holder(self, digest: str) -> Identity | None:
        """The holder of the key with this hash, if that key is valid now."""
        with suppress(Unauthorized):
            return await self._valid(digest)
        return None

    async def identify(self, authorization: str | None) -> Identity:
        """The sender of this Authorization header. Raises Unauthorized, with the cause."""
        if self._no_auth:
            return OPERATOR
        scheme, _, key = (authorization or "").strip().partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthorized(f"Send the header 'Authorization: Bearer KEY'. {_ADVICE}")
        digest = keys.hashed(key := key.strip())
        if digest not in self._holders and key.count(".") == 2:
            return await self._identify_jwt(key)
        return await self._valid(digest)

    async def _identify_jwt(self, token: str) -> Identity:
        if self._tokens is None:
            module = await asyncio.to_thread(import_module, "toolcrib.auth.tokens")
            self._tokens = self._tokens or module.Tokens(self._settings)
        return await self._tokens.identify(token)

    async def _valid(self, digest: str) -> Identity:
        """The holder of the key with this hash. Raises Unauthorized."""
        if digest not in self._holders:
            with suppress(Unavailable):
                await self.refresh()  # it may be a moment old
        if (identity := self._holders.get(digest)) is None:
            raise Unauthorized(f"This key is unknown, or was revoked. {_ADVICE}")
        if identity.expires_at is not None and identity.expires_at <= times.now():
            raise Unauthorized(f"This key expired at {times.iso(identity.expires_at)}. {_ADVICE}")
        if identity.parent is not None:
            # An OAuth token lasts only while its key does, and is logged as that key.
            return replace(identity, id=(await self._valid(identity.parent)).id)
        if identity.id and identity is not OPERATOR:
            self._used.add(identity.id)
        return identity


def _identity(row: AnyRow) -> Identity:
    profiles = [row.name] if row.kind in ("profile", "user", "oauth") else row.profiles
    limited = None if profiles is None else tuple(profiles)
    return Identity(row.kind, row.name, row.id, row.user_id, limited, row.expires_at, row.parent)
