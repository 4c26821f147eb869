"""Keeps the scopes of `memory.folders` in step with their folders, in the background.

A passage is a memory with no versions. `memory_files` says which state of each file they are from.
"""

import asyncio
import logging
import os
import re
import stat
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from sqlalchemy import Connection, func, select

from toolcrib.core import times
from toolcrib.core.background import every
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolError
from toolcrib.core.home import Home
from toolcrib.core.profiles import Profiles
from toolcrib.core.secrets import redact
from toolcrib.db import Database, insert_all, insert_together
from toolcrib.db.leases import Lease
from toolcrib.db.rows import digest
from toolcrib.db.tables import memories, memory_files
from toolcrib.documents.kinds import media_type_of
from toolcrib.documents.reader import Reader
from toolcrib.features.memory import store
from toolcrib.features.memory.scopes import Scope, listed_scopes
from toolcrib.search.passages import split
from toolcrib.toolkit.tool import Finding

log = logging.getLogger(__name__)

SCAN_SECONDS = 2
RETRY_SECONDS = 600
"""After this long, a file that the reader did not finish in time is read again."""
BATCH = 50
"""Passages in one write."""
PASSAGE_BYTES = 700
_TITLE_CHARS = 90
# Hidden files, editors' copies and locks, and the folders of a per_user profile's users.
_SKIPPED = re.compile(r"\..*|~\$.*|.*~|u-[0-9a-f]{32}|node_modules|__pycache__", re.S)
_HEADING = re.compile(r"^#{1,6} +(\S.*)\n", re.M)
_MEDIA = ("image/", "audio/", "video/")
_files = memory_files.c
_REPLACE = """ON CONFLICT (scope_key, path) DO UPDATE SET
    stamp = excluded.stamp, passages = excluded.passages, error = excluded.error"""


class File(NamedTuple):
    size: int
    modified_ns: int
    changed_ns: int
    """Unlike the time of modification, this is also set when a file is copied or moved in."""

    @property
    def stamp(self) -> str:
        return "-".join(map(str, self))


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
        self._retry_at: dict[Change, float] = {}

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        # Two indexers, so that one slow file holds up no other.
        first, second = every(0.25, self._index_due), every(0.25, self._index_due)
        try:
            async with every(SCAN_SECONDS, self._scan), first, second:
                yield
        finally:
            await self._lease.release()

    async def progress(self) -> list[dict[str, Any]]:
        """For each folder, how many files are read, passages embedded, and which files failed."""
        report = []
        for scope, count, changes, fault in await asyncio.to_thread(lambda: list(self._survey())):
            read = count - sum(change.file is not None for change in changes)
            named = {"scope": scope.name, "folder": scope.folder, "fault": fault}
            counts = await self._db.read(_counts, scope)
            report.append({**named, "files": count, "read": read, **counts})
        return report

    async def diagnose(self, embeds: bool) -> list[Finding]:
        findings = []
        for each in await self.progress():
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

    def _survey(self) -> Iterator[tuple[Scope, int, list[Change], str | None]]:
        """Each scope, with its number of files and those that changed, or else with its fault."""
        profiles = (entry.profile for entry in self._profiles.entries().values())
        listed = (scope for each in profiles if each for scope in listed_scopes(each).values())
        waiting = sorted({scope for scope in listed if scope.folder}, key=str, reverse=True)
        while waiting:
            folder = str((scope := waiting.pop()).folder)
            is_template = scope.filled_from is None and "{group}" in folder
            parent = str(Path(folder).parent)
            try:
                root = root_of(self._home, parent if is_template else folder)
                if is_template:
                    waiting += _of_groups(scope, root)
                    continue
                if scope.filled_from and root_of(self._home, parent) not in root.parents:
                    continue  # the group's subfolder is a link out of the folder
            except ToolError as error:
                yield scope, 0, [], str(error)
                continue
            with self._db.snapshot() as db:
                query = select(_files.path, _files.stamp).where(_files.scope_key == scope.key)
                stamps = {row.path: row.stamp for row in db.execute(query)}
            files = scan(root)
            paths = [path for path, file in files.items() if stamps.get(path) != file.stamp]
            paths += stamps.keys() - files.keys()
            yield scope, len(files), [Change(scope, root, p, files.get(p)) for p in paths], None

    async def _scan(self) -> None:
        entries = (await asyncio.to_thread(self._profiles.entries)).values()
        stored = await self._db.read(_stored_scopes)
        is_used = stored or any(each.profile and each.profile.memory.folders for each in entries)
        if not (is_used and await self._lease.take()):
            self._due = []
            return
        busy = set(self._under_way)
        found = await asyncio.to_thread(lambda: list(self._survey()))
        busy |= self._under_way
        self._retry_at = {c: at for c, at in self._retry_at.items() if at > time.monotonic()}
        due = [change for _, _, changes, _ in found for change in changes]
        due = [c for c in due if (c.scope, c.path) not in busy and c not in self._retry_at]
        self._due = sorted(due, key=lambda c: c.file.changed_ns if c.file else time.time_ns())
        # Passages stay while a disk may only be unmounted, or a broken profile might name them.
        are_groups_known = not any("{group}" in scope.name for scope, *_ in found)
        if are_groups_known and not (busy or any(entry.fault for entry in entries)):
            for key in stored - {scope.key for scope, *_ in found}:
                while await self._db.write(store.remove_scopes, [key], BATCH) == BATCH:
                    pass
        if faults := [f"memory.folders: {fault}" for *_, fault in found if fault]:
            raise ToolError("UNAVAILABLE", " ".join(faults))

    async def _index_due(self) -> None:
        while self._due:
            change = self._due.pop()
            self._under_way.add(which := (change.scope, change.path))
            try:
                await self._index(change)
            finally:
                self._under_way.remove(which)

    async def _index(self, change: Change) -> None:
        scope, _, path, file = change
        rows, outcome = [], {"stamp": file.stamp if file else "", "error": None}
        try:
            rows = await self._read(change, file) if file else []
        except (OSError, ToolError) as failure:
            outcome["error"] = error = getattr(failure, "strerror", None) or str(failure)
            log.warning("%s/%s is not indexed: %s", scope.folder, path, error)
            if isinstance(failure, ToolError) and failure.code == "TIMEOUT":
                self._retry_at[change], outcome["stamp"] = time.monotonic() + RETRY_SECONDS, ""
        start = 0
        while await self._db.write(_put, change, rows, start, outcome):
            start += BATCH

    async def _read(self, change: Change, file: File) -> list[dict[str, Any]]:
        """A file's passages as rows. An id stands for a place in the file, so edits reuse rows."""
        scope, root, path, _ = change
        with await asyncio.to_thread(open_file, root, path) as opened:
            document = await self._reader.read_file(opened, path, owner=self)
        if document.blank_pages and not document.text.strip():
            raise ToolError("UNREADABLE", "Its pages are pictures. Run OCR on it.")
        written_at = times.iso(max(min(file.modified_ns // 1000, times.now()), 0))
        fields = {"created_at": written_at, "category": "document", "source": path, "thread": path}

        def row(place: int, text: str) -> dict[str, Any]:
            line = store.first_version(scope, id=_id(change, place), text=text, **fields)
            return store.row_of(line, scope)

        texts = await asyncio.to_thread(passages, document.text)
        return await asyncio.to_thread(lambda: [row(*each) for each in enumerate(texts)])


def _put(
    db: Connection, change: Change, rows: Sequence[dict[str, Any]], start: int, outcome: Any
) -> bool:
    """Bring one batch of a file's places up to date. Returns whether more follow.

    Passages that are as they were keep their vectors. Those past the file's end are erased.
    """
    key = {"scope_key": change.scope.key, "path": change.path}
    store.lock_scopes(db, [change.scope.key])
    count = max(len(rows), db.scalar(select(_files.passages).filter_by(**key)) or 0)
    ids = [_id(change, place) for place in range(start, min(start + BATCH, count))]
    query = select(*memories.c["id", "seq", "digest"]).where(memories.c.id.in_(ids))
    old, new = {row.id: row for row in db.execute(query)}, rows[start : start + BATCH]
    changed = [row for row in new if row["id"] not in old or old[row["id"]].digest != row["digest"]]
    insert_together(db, *store.upserts(db, changed))
    if surplus := [old[id].seq for id in ids[len(new) :] if id in old]:
        store.blank(db, surplus)
    if has_more := start + BATCH < count:
        state = {"stamp": "", "error": None, "passages": count}
    elif change.file:
        state = outcome | {"passages": len(rows)}
    else:
        db.execute(memory_files.delete().filter_by(**key))
        return False
    insert_all(db, memory_files, [key | state], _REPLACE)
    return has_more


def _id(change: Change, place: int) -> str:
    return digest([change.scope.key, change.path, place])


def _stored_scopes(db: Connection) -> set[str]:
    return set(db.scalars(select(_files.scope_key).distinct()))


def _counts(db: Connection, scope: Scope) -> dict[str, Any]:
    own = _files.scope_key == scope.key
    passages = db.scalar(select(func.sum(_files.passages)).where(own)) or 0
    # The concatenation keeps the planner on the index of those that wait.
    in_scope = memories.c.scope_key + "" == scope.key
    waiting = db.scalars(select(func.count()).where(memories.c.embedded_by == "", in_scope)).one()
    failed = select(_files.path, _files.error).where(own, _files.error.is_not(None))
    errors = [row._asdict() for row in db.execute(failed.order_by(_files.path).limit(100))]
    return {"passages": int(passages), "embedded": int(passages) - waiting, "errors": errors}


def _of_groups(scope: Scope, root: Path) -> list[Scope]:
    """One scope for each subfolder. No caller's group is ever taken for a path."""
    names = (each.name for each in root.iterdir() if each.is_dir() and each.name.isprintable())
    return [scope.filled(Caller("", group=name)) for name in names if not _SKIPPED.fullmatch(name)]


def root_of(home: Home, folder: str) -> Path:
    """The folder's real path. Raises ToolError if it cannot, or must not, be indexed."""
    try:
        named = Path(os.path.normpath(home.root / Path(folder).expanduser()))
        root = named.resolve(strict=True)
        os.scandir(root).close()
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ToolError("NOT_FOUND", f"Cannot read {folder}: {cause}. Correct the path.") from None
    private = [each.resolve() for each in (home.config, home.profiles, home.data)]
    if any(each.is_relative_to(root) for each in private) or root.is_relative_to(private[0]):
        problem = f"{folder} holds the service's own files. Name a folder of documents."
        raise ToolError("PERMISSION_DENIED", problem)
    steps = (named, *named.parents)
    if any(step.parent.is_relative_to(home.workspaces) and step.is_symlink() for step in steps):
        problem = f"{folder} goes through a link that an agent can change. Name the real folder."
        raise ToolError("PERMISSION_DENIED", problem)
    return root


def scan(root: Path) -> dict[str, File]:
    """The files that may be documents, by their paths from the root. No link leads out of it."""
    found = {}
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not _SKIPPED.fullmatch(name)]
        start = Path(folder).relative_to(root).as_posix() + "/"
        for name in names:
            if _SKIPPED.fullmatch(name) or media_type_of(name).startswith(_MEDIA):
                continue
            with suppress(OSError):
                status = os.lstat(path := f"{folder}/{name}")
                if stat.S_ISLNK(status.st_mode):
                    status = _inside(root, Path(path)).stat()
                if stat.S_ISREG(status.st_mode):
                    file = File(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
                    found[start.removeprefix("./") + name] = file
    return found


def open_file(root: Path, path: str) -> BinaryIO:
    """Raises OSError, also for a file that has become a pipe or a link out since the scan."""
    flags = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    real = _inside(root, root / path)
    file = open(real, "rb", opener=lambda name, mode: os.open(name, mode | flags))  # noqa: SIM115
    opened = os.fstat(file.fileno())
    if not (stat.S_ISREG(opened.st_mode) and os.path.samestat(opened, _inside(root, real).stat())):
        file.close()
        raise OSError("It is not a plain file")
    return file


def passages(markdown: str) -> list[str]:
    """Each starts with its section's heading, which often names what it is about."""
    return list(_passages(redact(re.sub("\r\n?", "\n", markdown))))


def _passages(markdown: str) -> Iterator[str]:
    first, *sections = _HEADING.split(markdown)
    yield from split(first, PASSAGE_BYTES)
    titles: list[str] = []
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        titles.append(title.strip())
        if body.strip():
            start, titles = ": ".join(titles) + "\n", []
            if len(start) > _TITLE_CHARS:  # too long to repeat
                start, body = "", start + body
            yield from (start + part for part in split(body, PASSAGE_BYTES))
    yield from split(": ".join(titles), PASSAGE_BYTES)


def _inside(root: Path, path: Path) -> Path:
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(root) or any(
        _SKIPPED.fullmatch(part) and not part.startswith("..")  # Kubernetes mounts files by ..data
        for part in real.relative_to(root).parts
    ):
        raise OSError("It is a link to a file that is not indexed")
    return real
