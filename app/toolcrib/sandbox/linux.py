"""The two sandboxes, bubblewrap and Landlock, and the seccomp filter that both use."""

import errno
import os
import re
import socket
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import pyseccomp
from pyseccomp import EQ, GE, GT, MASKED_EQ, NE, Arg

from toolcrib.sandbox import kernel
from toolcrib.sandbox.base import SYSTEM, Route, Sandbox, SandboxSpec, find_program, with_system
from toolcrib.sandbox.grants import Access, Grants, lineage
from toolcrib.sandbox.launch import Launch, Ruleset

_ISOLATE = ["--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
_KERNEL = ["--proc", "/proc", "--dev", "/dev"]

_RIGHTS = {
    Access.READ: kernel.EXECUTE | kernel.READ_FILE | kernel.READ_DIR,
    Access.WRITE: ~(kernel.MAKE_CHAR | kernel.MAKE_BLOCK | kernel.IOCTL_DEV),
}
_ALWAYS = {f"/dev/{name}": kernel.DEVICE for name in ("null", "zero", "full", "random", "urandom")}
# Never all of /proc: it shows the service's command line, and more.
_ALWAYS |= {f"/proc/{name}": kernel.READ_FILE for name in ("cpuinfo", "meminfo", "stat", "loadavg")}

_REFUSED = (
    # A namespace of its own would let a command rearrange its mounts.
    "unshare setns "
    # These belong to the user, not to a folder, so they are shared with the service.
    "add_key request_key keyctl "
    # Large parts of the kernel that no build needs.
    "bpf perf_event_open userfaultfd"
)
_SHARED_IPC = (
    "shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl "
    "mq_open mq_unlink"
)
# Their arguments lie where a filter cannot look. Told that they are absent, programs fall back.
_ABSENT = "clone3 openat2 io_uring_setup"
# An access list is a mode by another name.
_ATTRIBUTES = "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"
# fchmodat2, setxattrat, removexattrat and file_setattr, which an older libseccomp cannot name.
_NEWER_MODE_CALLS = (452, 463, 466, 469)
_CHMOD_CALLS = ("chmod", "fchmod", "fchmodat")
_SUPERVISED = {
    pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name): name
    for name in (*_CHMOD_CALLS, "connect", "listen")
}
# Each takes a process id first, and 0 for the caller.
_ON_A_PROCESS = (
    "prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler "
    "migrate_pages move_pages"
)
_IOPRIO_WHO_PROCESS, _MSG_FASTOPEN = 1, 0x20000000
_CLONE_NEWUSER = 0x10000000
_FAMILIES = 64


class Bubblewrap(Sandbox):
    """A command gets mounts, processes and a network of its own."""

    name = "bubblewrap"

    def __init__(self) -> None:
        self._program = find_program("bwrap") or ""
        if not self._program:
            raise OSError("it is not installed. Install the package bubblewrap")
        nothing = [find_program("bash") or "bash", "-c", ":"]
        trial = [self._program, *_ISOLATE, "--ro-bind", "/", "/", *_KERNEL, *nothing]
        done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, env={})
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rstrip(".")
            raise OSError(f"{said}. It needs user namespaces, which Docker and AppArmor restrict")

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
        seccomp = _seccomp_filter(network="all", unix=unix, namespaced=True)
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
        options += ["--bind", spec.tmp, folder]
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


class Landlock(Sandbox):
    """Rules on paths that need no privilege, so they work inside an ordinary container."""

    name = "landlock"

    def __init__(self) -> None:
        self.version = kernel.landlock_version()
        if not self.version:
            raise OSError("this kernel lacks it. It needs Linux 5.13, and not gVisor")
        self.supervises, self.gaps = _can_supervise(), []
        if self.version < kernel.SCOPES_SINCE:
            self.gaps.append("Commands can signal the service. Use bubblewrap, or Linux 6.12.")
        if not self.supervises:
            self.gaps.append("Commands can chmod the service's files. Use bubblewrap.")
            self.why_no_proxy = "this machine lets no keeper supervise its command"

    def confine(self, launch: Launch, spec: SandboxSpec, *, unix_sockets: bool) -> Launch:
        withheld = self.withheld(spec.grants)
        grants = with_system(Grants({p: a for p, a in spec.grants.items() if p not in withheld}))
        rules = {
            part: _RIGHTS[access]
            for path, access in grants.items()
            if access
            for part in _around(path, grants.exceptions(path))
        }
        seccomp = _seccomp_filter(
            network=self.route(spec.network),
            # Any program's socket might lead out: the system's resolver has one.
            unix=unix_sockets and not launch.proxied,
            namespaced=False,
            truncate=self.version >= kernel.TRUNCATE_SINCE,
            chmod=not self.supervises,
            watch=not spec.per_user,
            idle_listeners=spec.browser and launch.proxied,
        )
        rules |= {"/proc": kernel.READ_DIR} if spec.browser else {}
        ruleset = Ruleset(rules | _ALWAYS, seccomp, _SUPERVISED if self.supervises else {})
        return launch._replace(landlock=ruleset)

    def withheld(self, grants: Grants) -> dict[str, str]:
        # Rules only add up, so nothing inside a granted folder can be taken out again.
        return {
            path: f"Landlock cannot protect {min(inside)} inside {path}, so bash does not get"
            f" {path}. Move one out of the other, or use bubblewrap."
            for path in grants
            if (inside := grants.exceptions(path))
        }


def _can_supervise() -> bool:
    """A keeper must read its command's memory, and a container may have taken the one listener."""
    with suppress(OSError):
        if int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text()) > 1:
            return False
    program = _seccomp_filter(network="none", unix=False, namespaced=False, chmod=False)
    # A filter binds only its own thread, and goes with it.
    with ThreadPoolExecutor(1) as thread, suppress(OSError, KeyError):
        os.close(thread.submit(kernel.install_filter, program, listen=True).result())
        return True
    return False


def _around(top: str, holes: list[str]) -> Iterator[str]:
    """A system folder as the largest parts that hold none of the holes."""
    split, ahead = {above for hole in holes for above in lineage(hole)}, [top]
    while ahead:
        if (path := ahead.pop()) not in split:
            yield path
        elif path not in holes:
            with suppress(OSError), os.scandir(path) as children:
                ahead += [child.path for child in children if not child.is_symlink()]


@cache
def _seccomp_filter(
    *,
    network: Route,
    unix: bool,
    namespaced: bool,
    truncate: bool = True,
    chmod: bool = True,
    watch: bool = True,
    idle_listeners: bool = False,
) -> bytes:
    """A BPF program that refuses the system calls which lead around a rule on paths.

    `namespaced`: the command has processes and IPC of its own. `truncate`, `chmod`: the rules on
    paths govern these, so the filter need not. `watch`: it may use inotify, which Landlock would
    let show the names in any folder. `idle_listeners`: behind the proxy, it may make a Unix socket
    and seem to listen, though nothing can connect.
    """
    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)

    def refuse(names: str, *when: Arg, error: int = errno.EPERM) -> None:
        for name in names.split():
            rules.add_rule(pyseccomp.ERRNO(error), name, *when)

    refuse(_REFUSED)
    refuse(_ABSENT, error=errno.ENOSYS)
    refuse("clone", Arg(0, MASKED_EQ, _CLONE_NEWUSER, _CLONE_NEWUSER))

    families = {"all": {socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK}, "none": set()}
    allowed = families.get(network, {socket.AF_INET})
    allowed |= {socket.AF_UNIX} if unix or idle_listeners else set()
    refuse("socket", Arg(0, GE, _FAMILIES))
    for family in set(range(_FAMILIES)) - allowed:
        # Told that there is no IPv6, programs use IPv4.
        lacking = family == socket.AF_INET6 and network == "proxy"
        refuse("socket", Arg(0, EQ, family), error=errno.EAFNOSUPPORT if lacking else errno.EPERM)
    if network == "proxy":
        # Only TCP, and no way to use such a socket but `connect`, which the keeper answers.
        for kind in set(range(16)) - {socket.SOCK_STREAM}:
            for family in allowed:
                refuse("socket", Arg(0, EQ, family), Arg(1, MASKED_EQ, 0xF, kind))
        refuse("socket", Arg(0, EQ, socket.AF_INET), Arg(2, GT, socket.IPPROTO_TCP))
        if idle_listeners:
            refuse("bind", error=0)
            rules.add_rule(pyseccomp.NOTIFY, "listen")
        else:
            refuse("bind listen")
        refuse("sendto sendmmsg", Arg(3, MASKED_EQ, _MSG_FASTOPEN, _MSG_FASTOPEN))
        refuse("sendmsg", Arg(2, MASKED_EQ, _MSG_FASTOPEN, _MSG_FASTOPEN))
        rules.add_rule(pyseccomp.NOTIFY, "connect")
    refuse("socketpair", Arg(0, NE, socket.AF_UNIX))
    if not unix:
        # Either of a datagram pair can still send to a socket by name.
        for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
            refuse("socketpair", Arg(1, MASKED_EQ, 0xF, kind))

    if not namespaced:
        refuse(_SHARED_IPC)
        refuse(_ON_A_PROCESS, Arg(0, NE, 0))
        refuse("setpriority", Arg(0, NE, os.PRIO_PROCESS))
        refuse("ioprio_set", Arg(0, NE, _IOPRIO_WHO_PROCESS))
        refuse("setpriority ioprio_set", Arg(1, NE, 0))
    if not watch:
        refuse("inotify_init inotify_init1 fanotify_init", error=errno.ENOSYS)
    if not chmod:
        refuse(_ATTRIBUTES, error=errno.ENOTSUP)
        for number in _NEWER_MODE_CALLS:
            rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), number)
        for name in _CHMOD_CALLS:
            rules.add_rule(pyseccomp.NOTIFY, name)
    if not truncate:
        refuse("truncate")
        for mode in (os.O_RDONLY, os.O_ACCMODE):
            refuse("open", Arg(1, MASKED_EQ, os.O_ACCMODE | os.O_TRUNC, mode | os.O_TRUNC))
            refuse("openat", Arg(2, MASKED_EQ, os.O_ACCMODE | os.O_TRUNC, mode | os.O_TRUNC))

    with kernel.memory_file() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
