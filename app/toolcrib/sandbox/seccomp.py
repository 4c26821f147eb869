"""The system calls that lead around a rule on paths. Both sandboxes refuse them."""

import errno
import os
import socket
from functools import cache

import pyseccomp
from pyseccomp import EQ, GE, GT, MASKED_EQ, NE, Arg

from toolcrib.sandbox import kernel
from toolcrib.sandbox.base import Route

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
SUPERVISED = {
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


@cache
def seccomp_filter(
    *,
    network: Route,
    unix: bool,
    namespaced: bool,
    truncate: bool = True,
    chmod: bool = True,
    watch: bool = True,
    idle_listeners: bool = False,
) -> bytes:
    """A BPF program.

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

    with open(kernel.memory_file("seccomp"), "w+b") as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
