"""Finding the holder of a bearer credential."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from filelock import FileLock

from toolcrib.auth import erasures, grants, keys
from toolcrib.auth.identity import OPERATOR, Identity, Unauthorized
from toolcrib.core import times
from toolcrib.core.background import every
from toolcrib.core.errors import Unavailable
from toolcrib.core.files import read_text, write_atomically
from toolcrib.core.home import Home
from toolcrib.core.settings import SettingsFile
from toolcrib.db import Database, Lookup

if TYPE_CHECKING:
    from toolcrib.auth.tokens import Tokens

log = logging.getLogger(__name__)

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


class _Key(NamedTuple):
    identity: Identity
    expires_at: int | None
    parent: str | None
    """For an OAuth token, the hash of the key that consented."""


class Keyring:
    """Keys in use are cached, and checked each second: a query would cost more than the call."""

    def __init__(self, home: Home, db: Database, settings: SettingsFile, no_auth: bool) -> None:
        self._home = home
        self._settings = settings
        self._db = db
        self._rows = Lookup(db, keys.find)
        self._no_auth = no_auth
        self.operator_digest = keys.hashed(operator_key(home))
        self._cached: dict[str, _Key] = {}
        self._used: set[str] = set()
        self._suspensions: dict[str, int] = {}
        self._profiles: set[str] = set()
        self._missing: set[str] = set()
        self._tokens: Tokens | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._profiles = await self._db.read(keys.profiles_with_keys)
        await self.refresh()
        async with (
            every(1, self.refresh),
            every(0.5, self._suspend_deleted),
            every(10, self._save_uses),
            every(600, self._prune),
        ):
            yield
        with suppress(Unavailable):
            await self._save_uses()

    async def refresh(self) -> None:
        """Drop the cached keys that have been revoked, or whose profile may have been deleted."""
        if (suspensions := await self._db.read(keys.suspensions)) != self._suspensions:
            self._suspensions, self._cached = suspensions, {}
        for batch in _batches(self._cached):
            for digest in batch - (await self._db.read(keys.find, batch)).keys():
                self._cached.pop(digest, None)

    async def _suspend_deleted(self) -> None:
        """A profile counts as deleted when it is missing twice: an editor may remove it to save."""
        present = await asyncio.to_thread(self._home.profile_ids)
        for profile in self._missing - present:
            await self._db.write(grants.end_all, profile)
            await self._db.write(keys.suspend, profile)
            log.warning("The profile '%s' is gone, so any keys of it are suspended.", profile)
        self._missing, self._profiles = self._profiles - present, present

    async def _save_uses(self) -> None:
        """Record which keys were used since the last time. A full cache keeps only those."""
        used, self._used = self._used, set()
        for batch in _batches(used):
            await self._db.write(keys.mark_used, batch, times.now())
        if len(self._cached) > _BATCH:
            self._cached = {digest: key for digest, key in self._cached.items() if digest in used}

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
        if digest != self.operator_digest and key.count(".") == 2:
            return await self._identify_jwt(key)
        return await self._valid(digest)

    async def _identify_jwt(self, token: str) -> Identity:
        if self._tokens is None:  # imported late, as it adds a tenth of a second to each start
            module = await asyncio.to_thread(import_module, "toolcrib.auth.tokens")
            self._tokens = self._tokens or module.Tokens(self._settings)
        identity = await self._tokens.identify(token)
        erased_at = await self._db.read(erasures.began_at, str(identity.user))
        if erased_at and int((identity.claims or {}).get("iat", 0)) * times.SECOND <= erased_at:
            raise Unauthorized("This token is from before its user was erased. Log in again.")
        return identity

    async def _valid(self, digest: str) -> Identity:
        """The holder of the key with this hash. Raises Unauthorized."""
        if digest == self.operator_digest:
            return OPERATOR
        identity, expires_at, parent = self._cached.get(digest) or await self._load(digest)
        if expires_at is not None and expires_at <= times.now():
            raise Unauthorized(f"This key expired at {times.iso(expires_at)}. {_ADVICE}")
        self._used.add(digest)
        if parent is not None:  # an OAuth token lasts only while its key does, and is logged as it
            consenter = await self._valid(parent)
            return replace(identity, id=consenter.id, group=consenter.group)
        return identity

    async def _load(self, digest: str) -> _Key:
        """Cache the key, without the profiles that were deleted since it was made."""
        if (row := await self._rows.get(digest)) is None:
            raise Unauthorized(f"This key is unknown, or was revoked. {_ADVICE}")
        named = keys.profiles_of(row)
        left = tuple(
            each for each in named or () if self._suspensions.get(each, 0) < row.created_at
        )
        if named is not None and not left:
            raise Unauthorized(
                f"This key's profile was deleted after the key was made. {_ADVICE} If the profile "
                f"is still the same agent, run 'toolcrib keys reinstate {named[0]}'."
            )
        if not self._profiles.issuperset(left):  # one that is new
            self._profiles |= self._home.profile_ids()
        identity = Identity(row.kind, row.name, row.id, row.user_id, left or None)
        identity = replace(identity, group=row.group_id, roles=tuple(row.roles or ()))
        self._cached[digest] = key = _Key(identity, row.expires_at, row.parent)
        return key


def _batches(digests: Iterable[str]) -> list[list[str]]:
    listed = list(digests)
    return [listed[start : start + _BATCH] for start in range(0, len(listed), _BATCH)]
