"""Bubblewrap: a command gets mounts, processes and a network of its own."""

import os
import shutil
import subprocess

from toolcrib.features.workspace.files.grants import Access, Grants, lineage
from toolcrib.features.workspace.sandbox.base import (
    PATH,
    SYSTEM,
    Cell,
    Sandbox,
    find_bash,
    with_system,
)
from toolcrib.features.workspace.sandbox.launch import Confinement
from toolcrib.features.workspace.sandbox.seccomp import seccomp_filter

_ISOLATE = ["--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
_KERNEL = ["--proc", "/proc", "--dev", "/dev"]


class Bubblewrap(Sandbox):
    name = "bubblewrap"

    def __init__(self) -> None:
        self._program = shutil.which("bwrap", path=PATH) or shutil.which("bwrap") or ""

    def fault(self) -> str | None:
        if not self._program:
            return "it is not installed. Install the package bubblewrap"
        trial = [self._program, *_ISOLATE, "--ro-bind", "/", "/", *_KERNEL, find_bash(), "-c", ":"]
        done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, env={})
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rstrip(".")
            return f"{said}. It needs user namespaces, which Docker and Ubuntu's AppArmor restrict"
        return None

    def confine(self, cell: Cell) -> Confinement:
        options = [*_ISOLATE, *(["--share-net"] if cell.network else [])]
        mounts, covers = _mounts(with_system(cell.grants), [*SYSTEM, *cell.links])
        options += [*mounts, *_KERNEL, "--bind", cell.tmp, "/dev/shm", "--chdir", cell.cwd]
        for path in [*covers, "/dev"]:
            options += ["--remount-ro", path]
        # Not in bwrap's own environment, which acts outside the sandbox, nor where `ps` shows it.
        for name, value in cell.env.items():
            options += ["--setenv", name, value]
        packed = b"".join(os.fsencode(option) + b"\0" for option in options)
        seccomp = seccomp_filter(internet=True, unix=cell.unix_sockets, namespaced=True)
        return Confinement([self._program, "--args", packed, "--seccomp", seccomp, find_bash()], {})


def _mounts(grants: Grants, links: list[str]) -> tuple[list[str], list[str]]:
    """The options that build the tree, and the empty folders to make read-only afterwards."""
    options, covers = [], [] if "/" in grants else ["/"]
    rules = Grants({path: access for path, access in grants.items() if os.path.exists(path)})
    rules.pop("/proc", None)
    changes = {
        path: access
        for path, access in rules.items()
        if path == "/" or access != rules.at(os.path.dirname(path))
    }
    # A mount point cannot be renamed. Were a folder above a hidden one free to move, it would
    # carry that one out from under the next command's cover.
    for path in list(changes):
        changes |= {up: Access.WRITE for up in lineage(path) if rules.at(up) == Access.WRITE}
    for path, access in sorted(changes.items()):
        if access:
            options += ["--bind" if access == Access.WRITE else "--ro-bind", path, path]
        elif os.path.isdir(path):
            options += ["--tmpfs", path]
            covers.append(path)
        else:
            options += ["--ro-bind", os.devnull, path]
    for path in sorted(set(links)):
        if os.path.islink(path) and not rules.at(os.path.dirname(path)):
            options += ["--symlink", os.readlink(path), path]
    return options, covers
