"""Short-lived messages between workers, since a client's next request may reach any of them."""

from toolcrib.core.caller import Caller
from toolcrib.db import Database, Watcher
from toolcrib.db.rows import digest
from toolcrib.sources.mcp import store


def note_key(kind: str, caller: Caller, *about: object) -> str:
    """A note's key. It includes the caller, so that no other can read the note."""
    return f"{kind}/{digest([caller.profile, caller.user, caller.key, *about])}"


class Notes:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._watcher = Watcher(db, store.present)

    async def put(self, key: str, value: str, seconds: float, user: str | None = None) -> None:
        await self._db.write(store.put, key, value, seconds, user)

    async def get(self, key: str) -> str | None:
        return await self._db.read(store.get, key)

    async def take(self, key: str) -> str | None:
        return await self._db.write(store.take, key)

    async def receive(self, key: str) -> str:
        """Wait for a note, and take it."""
        while True:
            await self._watcher.until(key)
            if (value := await self.take(key)) is not None:
                return value
