"""Where each user's files lie, and their export and erasure.

<workspace.root>/<user>/                    the workspace
workspaces/.users/<user>/<profile>/         home/ and tmp/
data/.user-roots/                           a note of each workspace.root that holds users' folders

The notes outlast a profile that is changed, broken or removed. So its users' folders stay hidden
from other agents, and can still be exported and erased. A restored home may lack the notes.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import inf
from pathlib import Path
from zipfile import ZipFile

from toolcrib.core.caller import user_folder
from toolcrib.core.errors import ToolError
from toolcrib.core.files import write_atomically
from toolcrib.core.home import NOT_EXPORTED, Home
from toolcrib.core.profiles import Profiles
from toolcrib.features.workspace.walk import walk
from toolcrib.sandbox.grants import Access, Grants, open_pinned, within

_USER_FOLDER = re.compile(r"u-[0-9a-f]{32}", re.IGNORECASE)


class UserFolders:
    def __init__(self, home: Home) -> None:
        self.private = home.workspaces / ".users"
        self._home = str(home.root)
        self._spaces = os.path.realpath(home.workspaces)
        self._notes = home.data / ".user-roots"

    def roots(self) -> dict[str, str]:
        """Each folder that holds users' workspaces, and the profile that first used it."""
        try:
            names = [name for name in os.listdir(self._notes) if not name.startswith(".")]
        except FileNotFoundError:
            return {}
        notes = (_read_note(f"{self._notes}/{name}") for name in names)
        return {os.path.join(self._home, root): profile for root, profile in notes}

    def add_root(self, real: str, profile: str) -> None:
        write_atomically(self._note(real), json.dumps([self._portable(real), profile]).encode())

    def release_root(self, real: str) -> bool:
        """Make it an ordinary folder again, if no user's is left in it."""
        if _user_folders_in(real):
            return False
        self._note(real).unlink(missing_ok=True)
        return True

    def of(self, user: str, profiles: Profiles) -> Iterator[tuple[str, str]]:
        """The user's folders, each with its name in an export."""
        name = user_folder(user)
        roots = self._possible_roots(profiles).items()
        found = sorted((root, id) for root, id in roots if not os.path.islink(f"{root}/{name}"))
        for number, (root, profile) in enumerate(found, 1):
            yield f"workspaces/{profile}/files-{number}", os.path.join(root, name)
        yield "workspaces", os.path.join(os.path.realpath(self.private), name)

    def make_all_private(self, profiles: Profiles) -> None:
        """Close `workspaces/`, and users' folders elsewhere, to the system's other users."""
        make_private(self.private.parent)
        for root in self._possible_roots(profiles):
            for folder in [] if within(root, self._spaces) else _user_folders_in(root):
                make_private(folder)

    def _possible_roots(self, profiles: Profiles) -> dict[str, str]:
        """The noted roots, those that profiles name, and every profile's default one."""
        roots = {}
        with suppress(FileNotFoundError), os.scandir(self._spaces) as children:
            folders = (child for child in children if child.is_dir(follow_symlinks=False))
            roots = {each.path: each.name for each in folders if not each.name.startswith(".")}
        for profile in (entry.profile for entry in profiles.entries().values()):
            if profile and profile.per_user and profile.workspace.root:
                root = os.path.join(self._home, os.path.expanduser(profile.workspace.root))
                roots[os.path.realpath(root)] = profile.id
        return roots | self.roots()

    def _note(self, real: str) -> Path:
        return self._notes / hashlib.sha256(os.fsencode(self._portable(real))).hexdigest()[:32]

    def _portable(self, real: str) -> str:
        """Relative where it lies in the home, which may be moved or copied."""
        return real.removeprefix(self._home + os.sep)


@cache
def _read_note(path: str) -> tuple[str, str]:
    root, profile = json.loads(Path(path).read_bytes())
    return root, profile


def _user_folders_in(root: str) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(root) as children:
        return [c.path for c in children if _USER_FOLDER.fullmatch(c.name) and not c.is_symlink()]
    return []


def make_private(folder: str | Path) -> None:
    """Take the group's and others' rights away, where the service owns the folder."""
    with suppress(OSError):
        if (mode := os.stat(folder).st_mode) & 0o077:
            os.chmod(folder, mode & 0o7700)


def is_another_users(path: str, user: str | None) -> bool:
    """Whether the path lies in the folder of some user other than this one."""
    names = {part for part in path.split(os.sep) if _USER_FOLDER.fullmatch(part)}
    return bool(names) and (user is None or user_folder(user) not in names)


def add_to_archive(archive: ZipFile, name: str, folder: str) -> None:
    """Add the folder's regular files, and a list of any that cannot be read."""
    if not os.path.isdir(folder):
        return
    hidden = [mark.parent for mark in Path(folder).glob(f"*/servers/*/{NOT_EXPORTED}")]
    unread = [f"{name}/{each.relative_to(folder)}: It may hold secrets\n" for each in hidden]
    grants = Grants({folder: Access.READ} | dict.fromkeys(map(str, hidden), Access.NONE))
    found = walk(folder, grants, deadline=inf, depth=inf)
    for path in (path for path, _, is_file in found if is_file):
        # Some programs unpack a backslash as a separator.
        member = os.fsencode(f"{name}/{path}").decode(errors="replace").replace("\\", "_")
        try:
            file = open_pinned(os.path.join(folder, path))
        except OSError as error:
            unread.append(f"{member}: {error.strerror}\n")
            continue
        with file, archive.open(member, "w", force_zip64=True) as target:
            shutil.copyfileobj(file, target)
    if unread:
        archive.writestr(f"{name}.unreadable.txt", "".join(unread))


def remove_tree(folder: str) -> None:
    """Remove it whole, however deep it is and whatever modes a command gave to what is in it."""
    # Moved first: a command ends when its workspace is gone, and until then it may go on writing.
    moved, deadline = f"{folder}.erased", time.monotonic() + 20
    while os.path.lexists(folder) or os.path.lexists(moved):
        if time.monotonic() > deadline:
            raise ToolError("UNAVAILABLE", f"{moved} cannot be removed. Remove it by hand.")
        if not os.path.lexists(moved):
            os.rename(folder, moved)
        if sys.platform == "win32":
            shutil.rmtree(moved, ignore_errors=True)
        elif subprocess.run(["rm", "-rf", moved], capture_output=True).returncode:
            subprocess.run(["chmod", "-R", "u+rwx", moved], capture_output=True)
        time.sleep(0.05 * os.path.lexists(moved))
