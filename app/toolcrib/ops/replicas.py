"""Replicas that share a database: whether their configurations differ, and who has whose files."""

import asyncio
import hashlib
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from pathlib import Path

from filelock import FileLock
from sqlalchemy import Connection, select

from toolcrib.auth.keyring import operator_key
from toolcrib.core import times
from toolcrib.core.background import every
from toolcrib.core.caller import Owner
from toolcrib.core.errors import RequestError, ToolcribError, ToolError, Unavailable
from toolcrib.core.files import write_atomically
from toolcrib.core.home import Home
from toolcrib.db import Database, insert_all, lock_owner
from toolcrib.db.rows import AnyRow, digest, new_id
from toolcrib.db.tables import owner_homes, replicas

Digests = dict[str, str]

CHECK_SECONDS = 2
_GONE_AFTER = 10 * times.SECOND
_FORGOTTEN_AFTER = times.DAY
_CLAIM_SECONDS = 5
_REPLACE = """ON CONFLICT (name) DO UPDATE SET
    digests = excluded.digests, seen_at = excluded.seen_at, home = excluded.home"""
_COMPARED = {
    "profiles/": "profiles/[!.]*.y*ml",
    "config/settings.json": "config/settings.json",
    "config/tools.lock.json": "config/tools.lock.json",
    "directives/": "directives/[!.]*.md",
    "tools/": "tools/[!.]*.py",
}


@asynccontextmanager
async def comparing_homes(home: Home, database: Database) -> AsyncIterator[None]:
    """Publish this home's digests, log an error if another's differ, and claim owners' files."""
    if database.kind == "sqlite":
        yield
        return
    name = f"{socket.gethostname()}:{home.root}"
    home_id, key = _id_of(home), {"operator key": digest(operator_key(home))[:6]}
    others: dict[str, Digests] = {}
    before: tuple[Digests, dict[str, Digests]] | None = None

    async def compare() -> None:
        nonlocal others, before
        ours = await asyncio.to_thread(digests_of, home) | key if others else {}
        others = await database.write(_publish, name, home_id, ours)
        # An edit reaches each replica in turn, so a difference counts once it has lasted.
        has_lasted, before = before == (ours, others), (ours, others)
        if has_lasted and (problem := difference(ours, others)):
            raise ToolcribError(problem)

    @lru_cache(maxsize=10_000)
    def claim(profile: str, user: str | None, period: float) -> None:
        with suppress(Unavailable), database.transaction_for(user) as db:
            _claim(db, home_id, Owner("", user) if user else Owner(profile))

    await compare()
    home.claim_files = lambda *owner: claim(*owner, time.monotonic() // _CLAIM_SECONDS)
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
            return f"{problem}, so the two answer differently. Give all replicas the same."
    return None


def running(db: Connection) -> dict[str, Digests]:
    """By host and home. A replica that runs alone has no digests."""
    recent = replicas.c.seen_at > times.now() - _GONE_AFTER
    return {row.name: row.digests for row in db.execute(select(replicas).where(recent))}


def _publish(db: Connection, name: str, home_id: str, ours: Digests) -> dict[str, Digests]:
    """Returns the other replicas'."""
    row = {"name": name, "home": home_id, "digests": ours, "seen_at": times.now()}
    db.execute(replicas.delete().where(replicas.c.seen_at < times.now() - _FORGOTTEN_AFTER))
    others = {each: theirs for each, theirs in running(db).items() if each != name}
    insert_all(db, replicas, [row], _REPLACE)
    return others


def _id_of(home: Home) -> str:
    """The same for replicas that share their data folder. No backup has it."""
    with FileLock(home.data / "home-id.lock"):
        if not (path := home.data / ".home-id").exists():
            write_atomically(path, new_id().encode())
        return path.read_text()


def _holder(db: Connection, owner: Owner) -> AnyRow | None:
    """The replica that was last seen with the home that has this owner's files."""
    theirs = select(owner_homes.c.home).filter_by(profile=owner.profile, user_id=owner.user or "")
    query = select(replicas).where(replicas.c.home == theirs.scalar_subquery())
    return db.execute(query.order_by(replicas.c.seen_at.desc()).limit(1)).first()


def _is_elsewhere(holder: AnyRow, home_id: str) -> bool:
    return bool(holder.home != home_id and holder.seen_at > times.now() - _GONE_AFTER)


def _claim(db: Connection, home_id: str, owner: Owner) -> None:
    """A replica that is down keeps its owners, so that they find their files when it is back."""
    lock_owner(db, owner, "home")
    if (holder := _holder(db, owner)) is None:
        row = {"profile": owner.profile, "user_id": owner.user or "", "home": home_id}
        again = "ON CONFLICT (user_id, profile) DO UPDATE SET home = excluded.home"
        insert_all(db, owner_homes, [row], again)
    elif _is_elsewhere(holder, home_id):
        problem = f"Your files are on the replica at {holder.name}, and this call reached another."
        raise ToolError("UNAVAILABLE", f"{problem} The operator must route your calls there.")


async def require_files_here(home: Home, database: Database, user: str) -> None:
    """Raises RequestError if an export or an erasure here would miss the user's files."""
    holder = await database.read(_holder, Owner("", user))
    if holder and _is_elsewhere(holder, await asyncio.to_thread(_id_of, home)):
        message = f"This user's files are on the replica at {holder.name}. Send this request there."
        raise RequestError(409, "CONFLICT", message)
