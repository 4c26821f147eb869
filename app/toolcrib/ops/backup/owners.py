"""Keeping a home usable by the service's user, when root restores it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from toolcrib.core.home import Home
from toolcrib.ops.backup.contents import REPLACED, database_files


@contextmanager
def keeping_owners(home: Home, names: Iterable[str]) -> Iterator[None]:
    """A replaced file gets the owner of the old one, and a new one that of its folder."""
    if not hasattr(os, "geteuid") or os.geteuid() != 0:
        yield
        return
    inside = [Path(name) for name in (*names, REPLACED, "profiles", "data/home.lock")]
    paths = {home.root / each for name in inside for each in (name, *name.parents[:-1])}
    paths |= {home.database_note, *database_files(home)[:1]}
    before = {path: path.lstat() for path in paths if path.exists() and not path.is_symlink()}
    try:
        yield
    finally:
        for path in sorted(filter(os.path.lexists, paths)):
            if not path.is_symlink() and (now := path.lstat()).st_uid == 0:
                owner = before.get(path) or path.parent.stat()
                if (owner.st_uid, owner.st_gid) != (now.st_uid, now.st_gid):
                    os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
