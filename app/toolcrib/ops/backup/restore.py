"""Putting a backup in place of a home's files and database: all of it, or none.

Nothing is deleted. What has to go is moved to a folder that is laid out as a home.
"""

import os
import shutil
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import IO
from urllib.parse import quote

from toolcrib.calls.events import store as events
from toolcrib.core.errors import ToolcribError
from toolcrib.core.files import replacing, write_atomically
from toolcrib.core.home import Home
from toolcrib.db import Conflict, Connection, dump
from toolcrib.db.migrate import upgrade
from toolcrib.ops.backup import store
from toolcrib.ops.backup.archive import (
    REPLACED,
    Manifest,
    damaged,
    database_files,
    home_files,
    is_backed_up,
    open_verified,
    refusal,
    sha256,
)


def restore(
    home: Home, source: IO[bytes], before_replacing: Callable[[], None] = lambda: None
) -> list[str]:
    """Returns the lines of a report. `before_replacing` is called as the first file changes."""
    _check_user(home)
    with open_verified(source) as (archive, manifest):
        _check_names(manifest)
        with home.occupied(alone=True), _new_folder(home) as kept, ExitStack() as undo:
            report = [
                f"Restored {manifest.summary()} of {manifest.created_at[:19]}Z to {home.root}."
            ]
            _Restore(home, archive, manifest, kept, undo, before_replacing, report).run()
            undo.pop_all()
            home.note_database()
            home.restore_note.unlink()
    return [*report, f"What it replaced is in {kept}."] if kept.exists() else report


def _check_user(home: Home) -> None:
    """The service could not read the files that root restored."""
    folder = home.data if home.data.exists() else home.root
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    if is_root and folder.exists() and (owner := folder.stat().st_uid):
        raise refusal(f"{folder} is not root's. Restore as its owner: sudo -u '#{owner}'.")


def _check_names(manifest: Manifest) -> None:
    for name in (*manifest.files, *manifest.links):
        is_stray_link = name in manifest.links and not name.startswith("skills/")
        is_behind_link = any(folder.as_posix() in manifest.links for folder in Path(name).parents)
        if not is_backed_up(name) or is_stray_link or is_behind_link:
            raise refusal(f"This backup holds the unsafe path {name[:200]!r}. Use another copy.")
    layout = dump.layout(manifest.revision) if manifest.revision else {}
    if {name: table.columns for name, table in manifest.tables.items()} != layout:
        raise damaged(f"its tables are not those of format {manifest.revision}")


@contextmanager
def _new_folder(home: Home) -> Iterator[Path]:
    """A private folder for the replaced files. It is removed if it stays empty."""
    (home.root / REPLACED).mkdir(exist_ok=True)
    stamp = time.strftime("%Y%m%d_%H%M%S_", time.gmtime())
    folder = Path(mkdtemp(prefix=stamp, dir=home.root / REPLACED))
    try:
        yield folder
    finally:
        for each in [*sorted(folder.rglob("*"), reverse=True), folder, folder.parent]:
            with suppress(OSError):
                each.rmdir()


@dataclass
class _Restore:
    home: Home
    archive: zipfile.ZipFile
    manifest: Manifest
    kept: Path
    undo: ExitStack
    before_replacing: Callable[[], None]
    report: list[str]

    def run(self) -> None:
        if files := database_files(self.home):
            self._replace_sqlite(files)
            self._replace_files()
            return
        with _transaction(self.home.database_url) as db:
            if dump.has_other_clients(db):
                advice = "Stop it first. Behind PgBouncer, restart that too."
                raise refusal(f"A Toolcrib server is running on this database. {advice}")
            replaced = store.in_force(db) or self._in_force_at(self.home.database.resolve())
            if dump.set_aside(db, schema := dump.ASIDE + self.kept.name):
                self.report.append(f"The tables that it replaced are in the schema {schema}.")
            self._load(db, replaced)
            self._begin_replacing()
            self._replace_files()

    def _in_force_at(self, path: Path) -> store.InForce | None:
        """None if this SQLite file is stale or damaged, which may be the reason for the restore."""
        is_stale = path == self.home.database.resolve() and self.home.database_note.exists()
        if path.exists() and not is_stale:
            with suppress(ToolcribError, ValueError), dump.snapshot(_url(path)) as db:
                return store.in_force(db)
        return None

    def _begin_replacing(self) -> None:
        """If the process is killed from here on, a note keeps servers off the half-made home."""
        self.before_replacing()
        if not self.home.restore_note.exists():
            write_atomically(self.home.restore_note, b"")
            self.undo.callback(self.home.restore_note.unlink)

    def _replace_sqlite(self, files: list[Path]) -> None:
        files[0].parent.mkdir(parents=True, exist_ok=True)
        for abandoned in files[0].parent.glob(".restoring-*"):
            shutil.rmtree(abandoned)
        with TemporaryDirectory(prefix=".restoring-", dir=files[0].parent) as folder:
            draft = Path(folder, self.home.database.name)
            with _transaction(_url(draft)) as db:
                self._load(db, self._in_force_at(files[0]))
            self._begin_replacing()
            for path in files:
                ending = path.name.removeprefix(files[0].name)
                self._set_aside(path, f"data/{draft.name}{ending}")
            draft.rename(files[0])
            self.undo.callback(files[0].unlink)

    def _load(self, db: Connection, replaced: store.InForce | None) -> None:
        """Load the tables in the backup's own format, and then migrate them."""
        if self.manifest.revision:
            upgrade(db, self.manifest.revision)
        for name, table in self.manifest.tables.items():
            with self.archive.open(f"tables/{name}.jsonl") as file:
                try:
                    dump.load(db, name, table.columns, file)
                except (ValueError, TypeError) as error:
                    raise damaged(f"{name}: {error}") from None
        upgrade(db)
        events.latest(db)  # numbers those that the backup caught unnumbered
        self.report += _came_back(db, replaced)

    def _replace_files(self) -> None:
        """A file that is the same in the backup is left alone, with its owner and its links."""
        root, wanted, links = self.home.root, self.manifest.files, self.manifest.links
        present = home_files(self.home)
        for name in sorted({*present.files, *present.links, *wanted, *links}):
            if name in wanted:
                is_same = (
                    name not in present.links and _checksum(root / name) == wanted[name].sha256
                )
            else:
                is_same = name in links and links[name] == _target(root / name)
            if not is_same:
                leaving = _outermost_link(root, name) or name
                self._set_aside(root / leaving, leaving)
        for name, entry in wanted.items():
            if not (path := root / name).exists():
                with self.archive.open(f"home/{name}") as old, replacing(path, entry.mode) as new:
                    shutil.copyfileobj(old, new)
                self.undo.callback(path.unlink)
        for name, target in links.items():
            if not os.path.lexists(path := root / name):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.symlink_to(target)
                self.undo.callback(path.unlink)
        if self.manifest.has_profiles:
            self.home.profiles.mkdir(exist_ok=True)

    def _set_aside(self, path: Path, name: str) -> None:
        if os.path.lexists(path):
            _move(path, self.kept / name)
            self.undo.callback(_move, self.kept / name, path)
            # An empty folder would still look like a skill.
            for folder in list(Path(name).parents)[:-2]:
                with suppress(OSError):
                    (self.home.root / folder).rmdir()


def _came_back(db: Connection, replaced: store.InForce | None) -> Iterator[str]:
    """End the calls that may have run since the backup, and say what else is in force again."""
    if ended := store.end_held_calls(db, replaced):
        yield f"Held calls that may have run since, and are now 'unknown': {', '.join(ended)}"
    yield "Tasks that were done since wait again."
    if (now := store.in_force(db)) and replaced is None:
        yield (
            f"All of its {len(now.keys):,} keys and {len(now.users):,} users are back. "
            "Revoke again those revoked since, and erase again those erased since."
        )
    if now and replaced and (keys := now.keys - replaced.keys):
        yield f"Revoked keys that work again: {', '.join(sorted(keys))}"
    if now and replaced and (users := now.users - replaced.users):
        yield f"Erased users who are back: {', '.join(map(repr, sorted(users)))}"


@contextmanager
def _transaction(url: str) -> Iterator[Connection]:
    try:
        with dump.connected(url) as database, database.transaction() as db:
            yield db
    except Conflict as error:
        raise damaged(error) from None


def _url(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink() and target.is_dir():  # undoing: a folder was made in the link's place
        shutil.rmtree(target)
    shutil.move(source, target)  # the home's folders may each be a mount of their own


def _checksum(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return sha256(file)


def _target(path: Path) -> str | None:
    return str(path.readlink()) if path.is_symlink() else None


def _outermost_link(root: Path, name: str) -> str | None:
    """The first symlink among a file's parent folders, if any, but never `data` itself.

    A restore moves that link in place of the file, so that nothing outside the home changes.
    """
    folders = (folder for folder in reversed(Path(name).parents[:-1]) if folder != Path("data"))
    return next((str(folder) for folder in folders if (root / folder).is_symlink()), None)
