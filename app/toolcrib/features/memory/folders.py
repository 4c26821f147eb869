"""Keeps the scopes of `memory.folders` in step with their folders, in the background."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from toolcrib.core import times
from toolcrib.core.background import every
from toolcrib.core.errors import ToolError
from toolcrib.core.home import Home
from toolcrib.core.profiles import Profiles
from toolcrib.db import Database
from toolcrib.documents.reader import PROCESSES_PER_OWNER, Reader
from toolcrib.features.memory import folder_files, folder_store
from toolcrib.features.memory.folder_files import File
from toolcrib.features.memory.scopes import Scope, folder_scopes
from toolcrib.toolkit.tool import Finding

log = logging.getLogger(__name__)

SCAN_SECONDS = 2
RETRY_SECONDS = 600
"""After this long, a file that the reader did not finish in time is read again."""
BATCH = 50
"""Passages in one write."""


class Change(NamedTuple):
    scope: Scope
    root: Path
    path: str
    file: File | None
    """None if it is gone."""


class Folders:
    def __init__(self, db: Database, home: Home, profiles: Profiles, reader: Reader) -> None:
        self._db, self._home, self._profiles, self._reader = db, home, profiles, reader
        # One worker follows the folders. The system frees the lock of one that dies.
        self._lock = FileLock(home.data / "folders.lock", blocking=False, thread_local=False)
        self._due: list[Change] = []
        """The latest change is last, and is taken first."""
        self._under_way: set[tuple[Scope, str]] = set()
        self._taken: set[tuple[Scope, str]] = set()
        """The files that were being indexed at any time since the last scan began."""
        self._retry_at: dict[Change, float] = {}

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.callback(self._lock.release)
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
            stamps = await self._db.read(folder_store.stamps, scope)
            read = sum(stamps.get(path) == file.stamp for path, file in files.items())
            named = {"scope": scope.name, "folder": scope.folder, "fault": fault}
            counts = await self._db.read(folder_store.counts, scope)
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
        return sorted({scope for each in profiles if each for scope in folder_scopes(each)})

    async def _scan(self) -> None:
        try:
            if not self._lock.is_locked:
                self._lock.acquire()
        except Timeout:
            return
        scopes = await asyncio.to_thread(self.scopes)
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
        await self._remove_others(scopes)
        if faults:
            raise ToolError("UNAVAILABLE", " ".join(faults))

    def _files(self, scope: Scope) -> tuple[Path, dict[str, File]]:
        root = folder_files.root_of(self._home, str(scope.folder))
        return root, folder_files.scan(root)

    def _changes(self, scope: Scope) -> list[Change]:
        with self._db.snapshot() as db:
            stamps = folder_store.stamps(db, scope)
        root, files = self._files(scope)
        changed = [path for path, file in files.items() if stamps.get(path) != file.stamp]
        gone = stamps.keys() - files.keys()
        return [Change(scope, root, path, files.get(path)) for path in (*changed, *gone)]

    async def _remove_others(self, scopes: list[Scope]) -> None:
        """Drop the folders that no profile names, unless a broken one might."""
        if self._under_way or any(entry.fault for entry in self._profiles.entries().values()):
            return
        stored = await self._db.read(folder_store.scope_keys)
        for key in set(stored) - {scope.key for scope in scopes}:
            while await self._db.write(folder_store.remove_scope, key, BATCH):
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
            await self._db.write(folder_store.put, scope, path, some, len(rows))
        read = folder_store.Read(stamp, len(rows), error)
        while not await self._db.write(folder_store.finish, scope, path, read, BATCH):
            pass

    async def _read(self, change: Change, file: File) -> list[dict[str, Any]]:
        scope, root, path, _ = change
        with await asyncio.to_thread(folder_files.open_file, root, path) as opened:
            document = await self._reader.read_file(opened, path, owner=self)
        if document.blank_pages and not document.text.strip():
            raise ToolError("UNREADABLE", "Its pages are pictures. Run OCR on it.")
        written_at = max(min(file.modified_ns // 1000, times.now()), 0)
        return await asyncio.to_thread(
            lambda: folder_store.rows_for(
                scope, path, written_at, folder_files.passages(document.text)
            )
        )
