"""The system calls that lead around a rule on paths. Both sandboxes refuse them."""

import errno
import os
import socket
from functools import cache

import pyseccomp
from pyseccomp import EQ, GE, MASKED_EQ, NE, Arg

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
CHMOD_CALLS = {
    pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name): name
    for name in ("chmod", "fchmod", "fchmodat")
}
_CLONE_NEWUSER = 0x10000000
_FAMILIES = 64


@cache
def seccomp_filter(
    *, internet: bool, unix: bool, namespaced: bool, truncate: bool = True, chmod: bool = True
) -> bytes:
    """A BPF program.

    `namespaced`: the command has processes and IPC of its own. `truncate`, `chmod`: the rules on
    paths govern these, so the filter need not.
    """
    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)

    def refuse(names: str, *when: Arg, error: int = errno.EPERM) -> None:
        for name in names.split():
            rules.add_rule(pyseccomp.ERRNO(error), name, *when)

    refuse(_REFUSED)
    refuse(_ABSENT, error=errno.ENOSYS)
    refuse("clone", Arg(0, MASKED_EQ, _CLONE_NEWUSER, _CLONE_NEWUSER))

    allowed = {socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK} if internet else set()
    allowed |= {socket.AF_UNIX} if unix else set()
    refuse("socket", Arg(0, GE, _FAMILIES))
    for family in set(range(_FAMILIES)) - allowed:
        refuse("socket", Arg(0, EQ, family))
    refuse("socketpair", Arg(0, NE, socket.AF_UNIX))
    if not unix:
        # Either of a datagram pair can still send to a socket by name.
        for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
            refuse("socketpair", Arg(1, MASKED_EQ, 0xF, kind))

    if not namespaced:
        refuse(_SHARED_IPC)
        refuse("prlimit64", Arg(0, NE, 0))
    if not chmod:
        refuse(_ATTRIBUTES, error=errno.ENOTSUP)
        for number in _NEWER_MODE_CALLS:
            rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), number)
        for name in CHMOD_CALLS.values():
            rules.add_rule(pyseccomp.NOTIFY, name)
    if not truncate:
        refuse("truncate")
        for mode in (os.O_RDONLY, os.O_ACCMODE):
            refuse("open", Arg(1, MASKED_EQ, os.O_ACCMODE | os.O_TRUNC, mode | os.O_TRUNC))
            refuse("openat", Arg(2, MASKED_EQ, os.O_ACCMODE | os.O_TRUNC, mode | os.O_TRUNC))

    with open(os.memfd_create("seccomp"), "w+b") as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
