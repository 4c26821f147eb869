"""Finding replicas that share a database but not their configuration."""

import asyncio
import hashlib
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from pathlib import Path

from sqlalchemy import Connection, select

from toolcrib.core import times
from toolcrib.core.background import every
from toolcrib.core.errors import ToolcribError
from toolcrib.core.home import Home
from toolcrib.db import Database
from toolcrib.db.rows import digest
from toolcrib.db.tables import replicas

Digests = dict[str, str]

CHECK_SECONDS = 2
_GONE_AFTER = 10 * times.SECOND
_COMPARED = {
    "profiles/": "profiles/[!.]*.y*ml",
    "config/settings.json": "config/settings.json",
    "config/tools.lock.json": "config/tools.lock.json",
    "directives/": "directives/[!.]*.md",
    "tools/": "tools/[!.]*.py",
}


@asynccontextmanager
async def comparing_homes(home: Home, database: Database) -> AsyncIterator[None]:
    """Publish this home's digests while the service runs, and log an error if another's differ."""
    if database.kind == "sqlite":
        yield
        return
    name = f"{socket.gethostname()}:{home.root}"
    others: dict[str, Digests] = {}
    before: tuple[Digests, dict[str, Digests]] | None = None

    async def compare() -> None:
        nonlocal others, before
        ours = await asyncio.to_thread(digests_of, home) if others else {}
        others = await database.write(_publish, name, ours)
        # An edit reaches each replica in turn, so a difference counts once it has lasted.
        has_lasted, before = before == (ours, others), (ours, others)
        if has_lasted and (problem := difference(ours, others)):
            raise ToolcribError(problem)

    async with every(CHECK_SECONDS, compare):
        yield


def digests_of(home: Home) -> Digests:
    found = {}
    for part, pattern in _COMPARED.items():
        files = {}
        for path in home.root.glob(pattern):
            with suppress(FileNotFoundError, IsADirectoryError):
                stat = path.stat()
                files[path.name] = _checksum(path, (stat.st_ctime_ns, stat.st_size, stat.st_ino))
        found[part] = digest(files)
    return found


@lru_cache(maxsize=50_000)
def _checksum(path: Path, stamp: tuple[int, ...]) -> str:
    """`stamp` changes with the file, and so keys the cache."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


def difference(ours: Digests, others: dict[str, Digests]) -> str | None:
    """What to tell the operator, if a replica's files are not these."""
    for name, theirs in sorted(others.items()):
        if parts := [part for part in ours if theirs.get(part, ours[part]) != ours[part]]:
            problem = f"The replica at {name} has another {' and '.join(parts)} than this home"
            return f"{problem}, so the two answer differently. Give all replicas one home."
    return None


def running(db: Connection) -> dict[str, Digests]:
    """By host and home. A replica that runs alone has no digests."""
    recent = replicas.c.seen_at > times.now() - _GONE_AFTER
    return {row.name: row.digests for row in db.execute(select(replicas).where(recent))}


def _publish(db: Connection, name: str, ours: Digests) -> dict[str, Digests]:
    """Returns the other replicas'."""
    now = times.now()
    outdated = (replicas.c.name == name) | (replicas.c.seen_at <= now - _GONE_AFTER)
    db.execute(replicas.delete().where(outdated))
    others = running(db)
    db.execute(replicas.insert(), {"name": name, "digests": ours, "seen_at": now})
    return others
