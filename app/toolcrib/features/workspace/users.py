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
from toolcrib.core.home import Home
from toolcrib.features.workspace.walk import regular_files
from toolcrib.sandbox.grants import Access, Grants
from toolcrib.sandbox.pinned import pinned

_USER_FOLDER = re.compile(r"u-[0-9a-f]{32}", re.IGNORECASE)


class UserFolders:
    def __init__(self, home: Home) -> None:
        self.private = home.workspaces / ".users"
        self._home = str(home.root)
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
        return self._notes / hashlib.sha256(os.fsencode(self._portable(real))).hexdigest()[:32]

    def _portable(self, real: str) -> str:
        """Relative where it lies in the home, which may be moved or copied."""
        return real.removeprefix(self._home + os.sep)


@cache
def _read_note(path: str) -> tuple[str, str]:
    root, profile = json.loads(Path(path).read_bytes())
    return root, profile


def is_another_users(path: str, user: str | None) -> bool:
    """Whether the path lies in the folder of some user other than this one."""
    names = {part for part in path.split(os.sep) if _USER_FOLDER.fullmatch(part)}
    return bool(names) and (user is None or user_folder(user) not in names)


def add_to_archive(archive: ZipFile, name: str, folder: str) -> None:
    """Add the folder's regular files, and a list of any that cannot be read."""
    if not os.path.isdir(folder):
        return
    unread = []
    for path in regular_files(folder, Grants({folder: Access.READ}), inf, ignoring=False):
        # Some programs unpack a backslash as a separator.
        member = os.fsencode(f"{name}/{path}").decode(errors="replace").replace("\\", "_")
        try:
            with pinned(os.path.join(folder, path)) as entry:
                file = entry.open()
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
