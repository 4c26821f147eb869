"""Who holds this key."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from filelock import FileLock

from toolcrib.auth import keys
from toolcrib.core.background import every
from toolcrib.core.errors import RequestError, Unavailable
from toolcrib.core.files import read_text, write_atomically
from toolcrib.core.home import Home
from toolcrib.core.settings import SettingsFile
from toolcrib.db import Database


@dataclass(frozen=True)
class Identity:
    kind: keys.Kind
    name: str
    id: str | None = None
    """The key's id, or the token's issuer."""
    user: str | None = None
    """The one user that it acts for."""
    claims: Mapping[str, Any] = field(default_factory=dict)

    def reaches(self, profile_id: str) -> bool:
        return self.kind == "operator" or (self.kind == "profile" and self.name == profile_id)


OPERATOR = Identity("operator", "operator", "operator")


def operator_key(home: Home) -> str:
    """The key from the environment, or else from the home, where it is made at first need."""
    if key := os.environ.get("TOOLCRIB_OPERATOR_KEY", "").strip():
        return key
    with FileLock(home.data / "operator.lock"):
        if not (home.operator_key.exists() and read_text(home.operator_key).strip()):
            write_atomically(home.operator_key, f"{keys.generate()}\n".encode(), mode=0o600)
        return read_text(home.operator_key).strip()


class Keyring:
    """Every key's hash, in memory: a look-up in the database would cost more than the call."""

    def __init__(self, home: Home, db: Database, settings: SettingsFile, no_auth: bool) -> None:
        self._settings = settings
        self._db = db
        self._no_auth = no_auth
        self._operator = {keys.hashed(operator_key(home)): OPERATOR}
        self._holders = self._operator
        self._refreshing = asyncio.Lock()
        self._read_at = 0.0

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self.refresh()
        async with every(1, self.refresh):
            yield

    async def refresh(self) -> None:
        """Callers that come together share one read, begun after the last of them came."""
        asked_at = time.monotonic()
        async with self._refreshing:
            if self._read_at <= asked_at:
                self._read_at = time.monotonic()
                rows = await self._db.read(keys.every)
                stored = {row.digest: Identity(row.kind, row.name, row.id) for row in rows}
                self._holders = stored | self._operator

    async def holder(self, digest: str) -> Identity | None:
        if digest not in self._holders:
            with suppress(Unavailable):
                await self.refresh()  # it may be a moment old
        return self._holders.get(digest)

    async def identify(self, authorization: str | None) -> Identity:
        if self._no_auth:
            return OPERATOR
        scheme, _, key = (authorization or "").strip().partition(" ")
        if scheme.lower() != "bearer":
            problem = "Send the header 'Authorization: Bearer KEY'."
        elif identity := await self.holder(keys.hashed(key.strip())):
            return identity
        else:
            problem = "This key is unknown, or was revoked."
        raise RequestError(401, "UNAUTHORIZED", f"{problem} 'toolcrib keys create' makes a key.")
