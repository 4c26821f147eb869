"""Where each user's files lie, and their export and erasure.

<workspace.root>/<user>/                    the workspace
workspaces/.users/<user>/<profile>/         home/ and tmp/
data/.user-roots/                           a note of each workspace.root that holds users' folders

The notes outlast a profile that is changed, broken or removed. So its users' folders stay hidden
from other agents, and can still be exported and erased.
"""

import hashlib
import json
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import inf
from pathlib import Path
from zipfile import ZipFile

from toolcrib.core.caller import user_folder
from toolcrib.core.files import write_atomically
from toolcrib.core.home import Home
from toolcrib.features.workspace.files.entry import reach
from toolcrib.features.workspace.files.grants import Access, Grants
from toolcrib.features.workspace.files.walk import walk

_USER_FOLDER = re.compile(r"u-[0-9a-f]{32}", re.IGNORECASE)


class UserFolders:
    def __init__(self, home: Home) -> None:
        self.private = home.workspaces / ".users"
        self._notes = home.data / ".user-roots"

    def roots(self) -> dict[str, str]:
        """Each folder that holds users' workspaces, and the profile that first used it."""
        try:
            names = [name for name in os.listdir(self._notes) if not name.startswith(".")]
        except FileNotFoundError:
            return {}
        return dict(_read_note(f"{self._notes}/{name}") for name in names)

    def add_root(self, real: str, profile: str) -> None:
        write_atomically(self._note(real), json.dumps([real, profile]).encode())

    def release_root(self, real: str) -> bool:
        """Make it an ordinary folder again, if no user's is left in it."""
        with suppress(FileNotFoundError), os.scandir(real) as children:
            if any(_USER_FOLDER.fullmatch(child.name) for child in children):
                return False
        self._note(real).unlink(missing_ok=True)
        return True

    def of(self, user: str) -> Iterator[tuple[str, str]]:
        """The user's folders, each with its name in an export."""
        name = user_folder(user)
        for number, (root, profile) in enumerate(sorted(self.roots().items()), 1):
            yield f"workspaces/{profile}/files-{number}", os.path.join(root, name)
        yield "workspaces", os.path.join(os.path.realpath(self.private), name)

    def _note(self, real: str) -> Path:
        return self._notes / hashlib.sha256(os.fsencode(real)).hexdigest()[:32]


@cache
def _read_note(path: str) -> tuple[str, str]:
    root, profile = json.loads(Path(path).read_bytes())
    return root, profile


def is_another_users(path: str, user: str | None) -> bool:
    """Whether the path lies in the folder of some user other than this one."""
    names = {part for part in path.split(os.sep) if _USER_FOLDER.fullmatch(part)}
    return bool(names) and (user is None or user_folder(user) not in names)


def add_to_archive(archive: ZipFile, name: str, folder: str) -> None:
    """Add the folder's regular files. No symlink is followed."""
    if not os.path.isdir(folder):
        return
    for path, _ in walk(folder, Grants({folder: Access.READ}), inf, depth=4096):
        real = os.path.join(folder, path)
        if not stat.S_ISREG(os.lstat(real).st_mode):
            continue
        # Some programs unpack a backslash as a separator.
        member = os.fsencode(f"{name}/{path}").decode(errors="replace").replace("\\", "_")
        with reach(real) as entry, entry.open() as file:  # noqa: SIM117
            with archive.open(member, "w", force_zip64=True) as target:
                shutil.copyfileobj(file, target)


def remove_tree(folder: str) -> None:
    """Remove it whole, also the folders in it that a command made read-only."""
    if os.path.islink(folder):
        os.unlink(folder)
    elif os.path.exists(folder):
        os.chmod(folder, 0o700)
        for above, folders, _ in os.walk(folder):
            for name in folders:
                if not os.path.islink(path := os.path.join(above, name)):
                    os.chmod(path, 0o700)
        shutil.rmtree(folder)
