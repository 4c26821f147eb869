"""The Linux calls that confine a process. They cannot be undone, so a keeper's child makes them."""

import ctypes
import os
import stat
import struct

from toolcrib.sandbox.launch import Ruleset

# From <linux/landlock.h>. The system calls have these numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1, 1 << 1, 1 << 2, 1 << 3
MAKE_CHAR, MAKE_DIR, MAKE_BLOCK = 1 << 6, 1 << 7, 1 << 11
TRUNCATE, IOCTL_DEV = 1 << 14, 1 << 15
DEVICE = WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV
_FILE_RIGHTS = EXECUTE | DEVICE
_RIGHTS_BY_VERSION = {1: 13, 2: 14, 3: 15, 4: 15}
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11
SCOPES_SINCE, TRUNCATE_SINCE = 6, 3

_PR_SET_SECCOMP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 22, 36, 38
SECCOMP_CALL = {"x86_64": 317, "aarch64": 277}
_NEW_LISTENER = 8
_MFD_CLOEXEC = 1

_libc = ctypes.CDLL(None, use_errno=True) if os.name == "posix" else None


def landlock_version() -> int:
    """0 where the kernel has no Landlock."""
    try:
        return _call("syscall", _CREATE_RULESET, 0, 0, 1)
    except OSError:
        return 0


def adopt_orphans() -> None:
    """Become the parent of every descendant that loses its own, so that none slips away."""
    _call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def memory_file(name: str) -> int:
    """`os.memfd_create`, which a Python built for an old glibc lacks, as conda-forge's does."""
    return _call("memfd_create", name.encode(), _MFD_CLOEXEC)


def enter(namespace: int) -> None:
    _call("setns", namespace, 0)


def confine(ruleset: Ruleset) -> int:
    """Returns the descriptor on which the filter hands over calls, if it hands over any."""
    rules = _ruleset(ruleset.paths)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    drop_capabilities()
    _call("syscall", _RESTRICT_SELF, rules, 0)
    return install_filter(ruleset.seccomp, listen=bool(ruleset.supervised))


def drop_capabilities() -> None:
    """For this thread. Root keeps its name, and loses its powers."""
    _call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))


def install_filter(seccomp: bytes, *, listen: bool) -> int:
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    program = ctypes.create_string_buffer(seccomp)
    header = struct.pack("HP", len(seccomp) // 8, ctypes.addressof(program))
    if listen:
        return _call("syscall", SECCOMP_CALL[os.uname().machine], 1, _NEW_LISTENER, header)
    return _call("prctl", _PR_SET_SECCOMP, 2, header, 0, 0)


def _ruleset(rules: dict[str, int]) -> int:
    version = landlock_version()
    handled = (1 << _RIGHTS_BY_VERSION.get(version, 16)) - 1
    scopes = _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if version >= SCOPES_SINCE else 0
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("QQQ", handled, 0, scopes), 24, 0)
    for path, rights in rules.items():
        try:
            held = os.open(path, os.O_PATH)
        except OSError:
            continue
        # If it opened as something else, a symlink was swapped in after the policy's check.
        if os.readlink(f"/proc/self/fd/{held}") == path:
            possible = handled & (-1 if stat.S_ISDIR(os.fstat(held).st_mode) else _FILE_RIGHTS)
            _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights & possible, held), 0)
        os.close(held)
    return ruleset


def _call(function: str, *args: int | bytes) -> int:
    values = (ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args)
    result: int = getattr(_libc, function)(*values)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
