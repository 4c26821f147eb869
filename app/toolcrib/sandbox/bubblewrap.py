"""Bubblewrap: a command gets mounts, processes and a network of its own."""

import os
import re
import subprocess
from pathlib import Path

from toolcrib.sandbox.base import SYSTEM, Sandbox, SandboxSpec, find_program, with_system
from toolcrib.sandbox.grants import Access, Grants, lineage
from toolcrib.sandbox.launch import Launch
from toolcrib.sandbox.seccomp import seccomp_filter

_ISOLATE = ["--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
_KERNEL = ["--proc", "/proc", "--dev", "/dev"]


class Bubblewrap(Sandbox):
    name = "bubblewrap"

    def __init__(self) -> None:
        self._program = find_program("bwrap") or ""

    def fault(self) -> str | None:
        if not self._program:
            return "it is not installed. Install the package bubblewrap"
        nothing = [find_program("bash") or "bash", "-c", ":"]
        trial = [self._program, *_ISOLATE, "--ro-bind", "/", "/", *_KERNEL, *nothing]
        done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, env={})
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rstrip(".")
            return f"{said}. It needs user namespaces, which Docker and Ubuntu's AppArmor restrict"
        return None

    def confine(self, launch: Launch, spec: SandboxSpec, *, unix_sockets: bool) -> Launch:
        options = [*_ISOLATE, *(["--share-net"] if spec.network is True else [])]
        grants = with_system(spec.grants)
        scratch, scratch_covers = _scratch_mounts(spec, grants)
        links = [link for link in spec.links if os.path.dirname(link) not in spec.aliases]
        mounts, covers = _mounts(grants, [*SYSTEM, *links])
        options += [*scratch, *mounts, *_KERNEL]
        options += ["--bind", spec.tmp, "/dev/shm"] if spec.tmp else []
        for path in [*covers, *scratch_covers, "/dev"]:
            options += ["--remount-ro", path]
        # Not in bwrap's own environment, which acts outside the sandbox, nor where `ps` shows it.
        for name, value in launch.env.items():
            options += ["--setenv", name, value]
        packed = b"".join(os.fsencode(option) + b"\0" for option in [*options, "--chdir", spec.cwd])
        unix = unix_sockets or spec.browser
        seccomp = seccomp_filter(network="all", unix=unix, namespaced=True)
        argv: list[str | bytes] = [self._program, "--args", packed, "--seccomp", seccomp]
        if "HOME" in launch.env and (accounts := _accounts(launch.env["HOME"])):
            argv += ["--ro-bind-data", accounts, "/etc/passwd"]
        if spec.tty:
            argv += [find_program("setsid") or "setsid", "-c"]
        return launch._replace(argv=[*argv, *launch.argv], env={}, is_bubblewrap=True)


def _scratch_mounts(spec: SandboxSpec, grants: Grants) -> tuple[list[str], list[str]]:
    """The options that make TMPDIR the command's /tmp, and the covers over the host's names there.

    Grants below /tmp are mounted on a cover, since the agent could plant links in its own folder.
    """
    options, covers = [], []
    for folder, names in spec.aliases.items():
        options += ["--bind", str(spec.tmp), folder]
        for name in sorted(names):
            path, stub = f"{folder}/{name}", f"{spec.tmp}/{name}"
            if os.path.islink(stub) or (os.path.isfile(stub) and os.path.isdir(path)):
                os.unlink(stub)
            if os.path.isdir(path) and not grants.at(path) and not os.path.islink(path):
                options += ["--tmpfs", path]
                covers.append(path)
    return options, covers


def _accounts(home: str) -> bytes | None:
    """/etc/passwd with the agent's HOME in it, for programs such as Java that look only there."""
    if os.path.islink("/etc/passwd") or not os.path.exists("/etc/passwd") or ":" in home:
        return None
    own = rb"(?m)^((?:[^:\n]*:){2}%d:(?:[^:\n]*:){2})[^:\n]*" % os.getuid()
    return re.sub(own, lambda found: found[1] + os.fsencode(home), Path("/etc/passwd").read_bytes())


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
