"""Keeps the scopes of `memory.folders` in step with their folders, in the background.

A passage is a memory with no versions. `memory_files` says which state of each file they are from.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from toolcrib.core import times
from toolcrib.core.background import every
from toolcrib.core.errors import ToolError
from toolcrib.core.home import Home
from toolcrib.core.profiles import Profiles
from toolcrib.db import Database, insert_all, insert_together
from toolcrib.db.leases import Lease
from toolcrib.db.rows import digest
from toolcrib.db.tables import memories, memory_files
from toolcrib.documents.reader import PROCESSES_PER_OWNER, Reader
from toolcrib.features.memory import folder_files, store
from toolcrib.features.memory.folder_files import File
from toolcrib.features.memory.scopes import Scope, listed_scopes
from toolcrib.toolkit.tool import Finding

log = logging.getLogger(__name__)

SCAN_SECONDS = 2
RETRY_SECONDS = 600
"""After this long, a file that the reader did not finish in time is read again."""
BATCH = 50
"""Passages in one write."""
_files = memory_files.c
_REPLACE = """ON CONFLICT (scope_key, path) DO UPDATE SET
    stamp = excluded.stamp, passages = excluded.passages, error = excluded.error"""


class Read(NamedTuple):
    """The outcome of reading a file."""

    stamp: str | None
    """None for one that is gone, or only partly stored."""
    passages: int
    error: str | None = None


class Change(NamedTuple):
    scope: Scope
    root: Path
    path: str
    file: File | None
    """None if it is gone."""


class Folders:
    def __init__(self, db: Database, home: Home, profiles: Profiles, reader: Reader) -> None:
        self._db, self._home, self._profiles, self._reader = db, home, profiles, reader
        self._lease = Lease(db, "folders")
        self._due: list[Change] = []
        """The latest change is last, and is taken first."""
        self._under_way: set[tuple[Scope, str]] = set()
        self._taken: set[tuple[Scope, str]] = set()
        """The files that were being indexed at any time since the last scan began."""
        self._retry_at: dict[Change, float] = {}

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._lease.release)
            await stack.enter_async_context(every(SCAN_SECONDS, self._scan))
            # Two, so that one slow file holds up no other.
            for _ in range(PROCESSES_PER_OWNER):
                await stack.enter_async_context(every(0.25, self._index_due))
            yield

    async def progress(self) -> list[dict[str, Any]]:
        """For each folder, how many files are read, passages embedded, and which files failed."""
        report = []
        for scope in self.scopes():
            files: dict[str, File] = {}
            fault = None
            try:
                files = (await asyncio.to_thread(self._files, scope))[1]
            except ToolError as error:
                fault = str(error)
            stamps = await self._db.read(_stamps, scope)
            read = sum(stamps.get(path) == file.stamp for path, file in files.items())
            named = {"scope": scope.name, "folder": scope.folder, "fault": fault}
            counts = await self._db.read(_counts, scope)
            report.append({**named, "files": len(files), "read": read, **counts})
        return report

    async def diagnose(self, embeds: bool) -> list[Finding]:
        findings = []
        for each in await self.progress() if self.scopes() else ():
            subject, done = f"memory.folders: {each['scope']}", each["read"] == each["files"]
            detail = f"{each['read']:,} of {each['files']:,} files of {each['folder']} are read"
            if embeds:
                detail += f", and {each['embedded']:,} of {each['passages']:,} passages embedded"
                done = done and each["embedded"] == each["passages"]
            if each["fault"]:
                findings.append(Finding(subject, "failure", each["fault"]))
            elif done:
                findings.append(Finding(subject, "ok", f"{detail}."))
            else:
                findings.append(Finding(subject, "warning", f"{detail}. A running server goes on."))
            for failed in each["errors"][:10]:
                findings.append(Finding(subject, "warning", f"{failed['path']}: {failed['error']}"))
        return findings

    def scopes(self) -> list[Scope]:
        profiles = (entry.profile for entry in self._profiles.entries().values())
        listed = (scope for each in profiles if each for scope in listed_scopes(each).values())
        return sorted({scope for scope in listed if scope.folder})

    async def _scan(self) -> None:
        scopes = await asyncio.to_thread(self.scopes)
        stored = await self._db.read(_stored_scopes)
        if not ((scopes or stored) and await self._lease.take()):
            self._due = []
            return
        self._taken = set(self._under_way)
        self._retry_at = {c: at for c, at in self._retry_at.items() if at > time.monotonic()}
        due, faults = [], []
        for scope in scopes:
            try:
                due += await asyncio.to_thread(self._changes, scope)
            except ToolError as error:  # its passages stay: a disk may only be unmounted
                faults.append(f"memory.folders: {error}")
        due = [c for c in due if (c.scope, c.path) not in self._taken and c not in self._retry_at]
        self._due = sorted(due, key=lambda c: c.file.changed_ns if c.file else time.time_ns())
        await self._remove_others(scopes, stored)
        if faults:
            raise ToolError("UNAVAILABLE", " ".join(faults))

    def _files(self, scope: Scope) -> tuple[Path, dict[str, File]]:
        root = folder_files.root_of(self._home, str(scope.folder))
        return root, folder_files.scan(root)

    def _changes(self, scope: Scope) -> list[Change]:
        with self._db.snapshot() as db:
            stamps = _stamps(db, scope)
        root, files = self._files(scope)
        changed = [path for path, file in files.items() if stamps.get(path) != file.stamp]
        gone = stamps.keys() - files.keys()
        return [Change(scope, root, path, files.get(path)) for path in (*changed, *gone)]

    async def _remove_others(self, scopes: list[Scope], stored: list[str]) -> None:
        """Drop the folders that no profile names, unless a broken one might."""
        if self._under_way or any(entry.fault for entry in self._profiles.entries().values()):
            return
        for key in set(stored) - {scope.key for scope in scopes}:
            while await self._db.write(_remove_scope, key, BATCH):
                pass

    async def _index_due(self) -> None:
        while self._due:
            change = self._due.pop()
            self._under_way.add(which := (change.scope, change.path))
            self._taken.add(which)
            try:
                await self._index(change)
            finally:
                self._under_way.remove(which)

    async def _index(self, change: Change) -> None:
        scope, _, path, file = change
        rows, error, stamp = [], None, file.stamp if file else None
        try:
            rows = await self._read(change, file) if file else []
        except (OSError, ToolError) as failure:
            error = getattr(failure, "strerror", None) or str(failure)
            log.warning("%s/%s is not indexed: %s", scope.folder, path, error)
            if isinstance(failure, ToolError) and failure.code == "TIMEOUT":
                self._retry_at[change], stamp = time.monotonic() + RETRY_SECONDS, ""
        for start in range(0, len(rows), BATCH):
            some = rows[start : start + BATCH]
            await self._db.write(_put, scope, path, some, len(rows))
        read = Read(stamp, len(rows), error)
        while not await self._db.write(_finish, scope, path, read, BATCH):
            pass

    async def _read(self, change: Change, file: File) -> list[dict[str, Any]]:
        scope, root, path, _ = change
        with await asyncio.to_thread(folder_files.open_file, root, path) as opened:
            document = await self._reader.read_file(opened, path, owner=self)
        if document.blank_pages and not document.text.strip():
            raise ToolError("UNREADABLE", "Its pages are pictures. Run OCR on it.")
        written_at = max(min(file.modified_ns // 1000, times.now()), 0)
        return await asyncio.to_thread(
            lambda: _rows_for(scope, path, written_at, folder_files.passages(document.text))
        )


def _stored_scopes(db: Connection) -> list[str]:
    return list(db.scalars(select(_files.scope_key).distinct()))


def _stamps(db: Connection, scope: Scope) -> dict[str, str | None]:
    """The stamp of each stored file, by path. None for one that is only partly stored."""
    query = select(_files.path, _files.stamp).where(_files.scope_key == scope.key)
    return {row.path: row.stamp for row in db.execute(query)}


def _rows_for(
    scope: Scope, path: str, written_at: int, texts: Sequence[str]
) -> list[dict[str, Any]]:
    """A file's passages as rows. An id stands for a place in the file, so edits reuse rows."""
    fields = {"created_at": times.iso(written_at), "category": "document", "source": path}
    lines = (
        store.first_version(scope, id=_id(scope, path, place), thread=path, text=text, **fields)
        for place, text in enumerate(texts)
    )
    return [store.row_of(line, scope, {}) for line in lines]


def _put(
    db: Connection, scope: Scope, path: str, rows: Sequence[dict[str, Any]], count: int
) -> None:
    """Store some of a file's `count` passages. Those that are as they were keep their vectors."""
    store.lock_scopes(db, [scope.key])
    _save_file(db, scope, path, Read(None, max(count, _count(db, scope, path))))
    query = select(*memories.c["id", "digest"]).where(memories.c.id.in_([r["id"] for r in rows]))
    old = {row.id: row.digest for row in db.execute(query)}
    changed = [row for row in rows if old.get(row["id"]) != row["digest"]]
    insert_together(db, *store.upserts(db, changed))


def _finish(db: Connection, scope: Scope, path: str, read: Read, limit: int) -> bool:
    """Erase up to `limit` passages that the file no longer has. Returns whether that was all."""
    store.lock_scopes(db, [scope.key])
    before = _count(db, scope, path)
    after = max(read.passages, before - limit)
    if after < before:
        ids = [_id(scope, path, place) for place in range(after, before)]
        seqs = db.scalars(select(memories.c.seq).where(memories.c.id.in_(ids))).all()
        store.blank(db, seqs)
    if after > read.passages:
        _save_file(db, scope, path, Read(None, after))
    elif read.stamp is None:
        db.execute(memory_files.delete().where(_files.scope_key == scope.key, _files.path == path))
    else:
        _save_file(db, scope, path, read)
    return after == read.passages


def _remove_scope(db: Connection, key: str, limit: int) -> bool:
    """Delete some passages of a scope that no profile names. Returns whether any is left."""
    store.lock_scopes(db, [key])
    db.execute(
        memory_files.update().where(_files.scope_key == key, _files.stamp.is_not(None)),
        {"stamp": None},
    )
    store.remove_scopes(db, [key], limit)
    if db.scalar(select(memories.c.seq).where(memories.c.scope_key == key).limit(1)) is not None:
        return True
    db.execute(memory_files.delete().where(_files.scope_key == key))
    return False


def _counts(db: Connection, scope: Scope) -> Mapping[str, Any]:
    own = _files.scope_key == scope.key
    passages = db.scalar(select(func.sum(_files.passages)).where(own)) or 0
    # The concatenation keeps the planner on the index of those that wait.
    in_scope = memories.c.scope_key + "" == scope.key
    waiting = db.scalars(select(func.count()).where(memories.c.embedded_by == "", in_scope)).one()
    failed = select(_files.path, _files.error).where(own, _files.error.is_not(None))
    errors = [row._asdict() for row in db.execute(failed.order_by(_files.path).limit(100))]
    return {"passages": int(passages), "embedded": int(passages) - waiting, "errors": errors}


def _count(db: Connection, scope: Scope, path: str) -> int:
    query = select(_files.passages).where(_files.scope_key == scope.key, _files.path == path)
    return db.scalar(query) or 0


def _save_file(db: Connection, scope: Scope, path: str, read: Read) -> None:
    row = {"scope_key": scope.key, "path": path, **read._asdict()}
    insert_all(db, memory_files, [row], _REPLACE)


def _id(scope: Scope, path: str, place: int) -> str:
    return digest([scope.key, path, place])
