"""Putting a backup in place of a home's files and database: all of it, or none.

Nothing is deleted. What has to go is moved to a folder that is laid out as a home.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import IO
from zipfile import ZipFile

from toolcrib.calls.events import store as events
from toolcrib.core.errors import ToolcribError
from toolcrib.core.files import replacing, write_atomically
from toolcrib.core.home import Home, sqlite_url
from toolcrib.db import Conflict, Connection, dump
from toolcrib.db.migrate import upgrade
from toolcrib.ops.backup import archive, store
from toolcrib.ops.backup.archive import REPLACED, Manifest, damaged, refusal


def restore(
    home: Home, source: IO[bytes], before_replacing: Callable[[], None] = lambda: None
) -> list[str]:
    """Returns the lines of a report. `before_replacing` is called as the first file changes."""
    _check_user(home)
    backup, manifest = archive.open_verified(source)
    report = [f"Restored {manifest.summary()} of {manifest.created_at[:19]}Z to {home.root}."]
    with home.occupied(alone=True), _new_folder(home) as kept, ExitStack() as undo:
        swap = _Swap(home, kept, undo)
        with swap.new_database(report) as (db, replaced):
            _load(db, backup, manifest)
            report += store.came_back(db, replaced)
            before_replacing()
            # If the process is killed from here on, this keeps servers off the half-made home.
            if not home.restore_note.exists():
                write_atomically(home.restore_note, b"")
                undo.callback(home.restore_note.unlink)
            swap.replace_files(backup, manifest)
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


def _load(db: Connection, backup: ZipFile, manifest: Manifest) -> None:
    """Load the tables in the backup's own format, and then migrate them."""
    layout = dump.layout(manifest.revision) if manifest.revision else {}
    if {name: table.columns for name, table in manifest.tables.items()} != layout:
        raise damaged(f"its tables are not those of format {manifest.revision}")
    upgrade(db, manifest.revision or "base")
    for name, columns in layout.items():
        try:
            dump.load(db, name, columns, backup.open(f"tables/{name}.jsonl"))
        except (ValueError, TypeError) as error:
            raise damaged(f"{name}: {error}") from None
    upgrade(db)
    events.latest(db)  # numbers those that the backup caught unnumbered


@dataclass
class _Swap:
    """Moves what a home has to `kept`, and notes in `undo` how to take back each step."""

    home: Home
    kept: Path
    undo: ExitStack

    @contextmanager
    def new_database(self, report: list[str]) -> Iterator[tuple[Connection, store.InForce]]:
        """An empty one, and what is in force in the old. It takes that one's place at the end."""
        if not (files := archive.database_files(self.home)):
            with _transaction(self.home.database_url) as db:
                if dump.has_other_clients(db):
                    advice = "Stop it first. Behind PgBouncer, restart that too."
                    raise refusal(f"A Toolcrib server is running on this database. {advice}")
                replaced = store.in_force(db) or self._in_force_at(self.home.database.resolve())
                if dump.set_aside(db, schema := dump.ASIDE + self.kept.name):
                    report.append(f"The tables that it replaced are in the schema {schema}.")
                yield db, replaced
            return
        draft = files[0].with_name(archive.DRAFT) / self.home.database.name
        shutil.rmtree(draft.parent, ignore_errors=True)  # what a killed restore left
        draft.parent.mkdir(0o700, parents=True)
        self.undo.callback(shutil.rmtree, draft.parent)
        with _transaction(sqlite_url(draft)) as db:
            yield db, self._in_force_at(files[0])
        for path in files:
            self._set_aside(path, f"data/{draft.name}{path.name.removeprefix(files[0].name)}")
        draft.rename(files[0])
        shutil.rmtree(draft.parent, ignore_errors=True)

    def _in_force_at(self, path: Path) -> store.InForce:
        """Empty if this SQLite file is stale or damaged, which may be why it is replaced."""
        is_stale = path == self.home.database.resolve() and self.home.database_note.exists()
        if path.exists() and not is_stale:
            with suppress(ToolcribError, ValueError), dump.snapshot(sqlite_url(path)) as db:
                return store.in_force(db)
        return {}

    def replace_files(self, backup: ZipFile, manifest: Manifest) -> None:
        """A file that is the same in the backup is left alone, with its owner and its links."""
        root, (files, links) = self.home.root, archive.home_files(self.home)
        for name in sorted({*files, *links, *manifest.files, *manifest.links}):
            path, entry = root / name, manifest.files.get(name)
            if entry and path.is_file() and name not in links:
                is_same = archive.sha256(path.open("rb")) == entry.sha256
            else:
                is_same = path.is_symlink() and str(path.readlink()) == manifest.links.get(name)
            if not is_same:
                leaving = _outermost_link(root, name) or name
                self._set_aside(root / leaving, leaving)
        for name, entry in manifest.files.items():
            if not (path := root / name).exists():
                with backup.open(f"home/{name}") as old, replacing(path, entry.mode) as new:
                    shutil.copyfileobj(old, new)
                self.undo.callback(path.unlink)
        for name, target in manifest.links.items():
            if not os.path.lexists(path := root / name):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.symlink_to(target)
                self.undo.callback(path.unlink)
        if manifest.has_profiles:
            self.home.profiles.mkdir(exist_ok=True)

    def _set_aside(self, path: Path, name: str) -> None:
        if os.path.lexists(path):
            _move(path, self.kept / name)
            self.undo.callback(_move, self.kept / name, path)
            # An empty folder would still look like a skill.
            for folder in list(Path(name).parents)[:-2]:
                with suppress(OSError):
                    (self.home.root / folder).rmdir()


@contextmanager
def _transaction(url: str) -> Iterator[Connection]:
    try:
        with dump.connected(url) as database, database.transaction() as db:
            yield db
    except Conflict as error:
        raise damaged(error) from None


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink() and target.is_dir():  # undoing: a folder was made in the link's place
        shutil.rmtree(target)
    shutil.move(source, target)  # the home's folders may each be a mount of their own


def _outermost_link(root: Path, name: str) -> str | None:
    """The first symlink among a file's parent folders, if any, but never `data` itself.

    A restore moves that link in place of the file, so that nothing outside the home changes.
    """
    folders = (folder for folder in reversed(Path(name).parents[:-1]) if folder != Path("data"))
    return next((str(folder) for folder in folders if (root / folder).is_symlink()), None)
