"""The Linux calls that confine a command, and those that its keeper makes for it.

Landlock governs neither `chmod` nor `connect`, so seccomp hands them to the keeper, which makes
them itself. None is let through, so nothing is gained by changing its arguments meanwhile. The
service gets a connection as a descriptor, so the proxy has no port that others could use.
"""

import ctypes
import errno
import fcntl
import json
import os
import select
import socket
import stat
import struct
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from toolcrib.sandbox.launch import PROXY, Ruleset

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
_SECCOMP_CALL = {"x86_64": 317, "aarch64": 277}
_NEW_LISTENER = 8
_MFD_CLOEXEC = 1
# From <linux/seccomp.h>.
_RECEIVE, _SEND, _IS_VALID, _ADD_FD = 0xC0502100, 0xC0182101, 0x80082102, 0x40182103
_REPLACE_FD = 1
_NOTICE = struct.Struct("=QIIiIQ6Q")
_AT_CWD = -100
_NS_GET_USERNS, _IP_FREEBIND = 0xB701, 15
_PROXY_ADDRESS = struct.pack("=H", socket.AF_INET) + PROXY[1].to_bytes(2) + bytes([127, 0, 0, 1])

_libc = ctypes.CDLL(None, use_errno=True)


def landlock_version() -> int:
    """0 where the kernel has no Landlock."""
    try:
        return _call("syscall", _CREATE_RULESET, 0, 0, 1)
    except OSError:
        return 0


def adopt_orphans() -> None:
    """Become the parent of every descendant that loses its own, so that none slips away."""
    _call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def memory_file() -> BinaryIO:
    """`os.memfd_create`, which a Python built for an old glibc lacks, as conda-forge's does."""
    return open(_call("memfd_create", b"toolcrib", _MFD_CLOEXEC), "w+b")


def confine(ruleset: Ruleset) -> int:
    """Confine this process for good. Returns the descriptor of its supervised calls, if any."""
    rules = _ruleset(ruleset.paths)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _drop_capabilities()
    _call("syscall", _RESTRICT_SELF, rules, 0)
    return install_filter(ruleset.seccomp, listen=bool(ruleset.supervised))


def _drop_capabilities() -> None:
    """For this thread. Root keeps its name, and loses its powers."""
    _call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))


def install_filter(seccomp: bytes, *, listen: bool) -> int:
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    program = ctypes.create_string_buffer(seccomp)
    header = struct.pack("HP", len(seccomp) // 8, ctypes.addressof(program))
    if listen:
        return _call("syscall", _SECCOMP_CALL[os.uname().machine], 1, _NEW_LISTENER, header)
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


def supervise(listener: int, ruleset: Ruleset, channel: socket.socket | None) -> None:
    """Run this in a thread. It returns when the command's last process has ended."""
    _drop_capabilities()
    writable = tuple(f"{p}/" for p, rights in ruleset.paths.items() if rights & MAKE_DIR)

    def chmod(ticket: int, pid: int, call: str, args: list[int]) -> None:
        path, mode = _chmod_target(pid, call, args)
        held = os.open(path, os.O_PATH)  # So that it cannot be swapped after the check.
        try:
            # Still waiting, so `pid` was not some later process.
            fcntl.ioctl(listener, _IS_VALID, struct.pack("=Q", ticket))
            if not f"{os.readlink(file := f'/proc/self/fd/{held}')}/".startswith(writable):
                raise OSError(errno.EPERM, "outside")
            os.chmod(file, mode & 0o7777)
        finally:
            os.close(held)

    def replace(ticket: int, number: int, made: int, flags: int) -> None:
        try:
            swap = struct.pack("=QIIII", ticket, _REPLACE_FD, made, number, flags & os.O_CLOEXEC)
            fcntl.ioctl(listener, _ADD_FD, swap)
        finally:
            os.close(made)

    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    while waiting.poll()[0][1] & select.POLLIN:
        with suppress(OSError):  # The caller was killed meanwhile.
            notice = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTICE.size))
            ticket, pid, _, number, _, _, *args = _NOTICE.unpack(notice)
            call, descriptor, error = ruleset.supervised[number], args[0] & 0xFFFFFFFF, 0
            try:
                if call == "connect":
                    replace(ticket, descriptor, *_connect(pid, descriptor, args[1], channel))
                elif call == "listen":  # It gets a descriptor that never turns readable.
                    replace(ticket, descriptor, os.eventfd(0), os.O_CLOEXEC)
                else:
                    chmod(ticket, pid, call, args)
            except (OSError, OverflowError) as refusal:
                error = getattr(refusal, "errno", None) or errno.EFAULT
            fcntl.ioctl(listener, _SEND, struct.pack("=QqiI", ticket, 0, -error, 0))


def _read_memory(pid: int, address: int, size: int) -> bytes:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)


def _chmod_target(pid: int, call: str, args: list[int]) -> tuple[str, int]:
    """The file that the call means, and the mode."""
    if call == "chmod":
        args = [_AT_CWD, *args]
    number = ctypes.c_int(args[0]).value
    path = f"/proc/{pid}/cwd" if number == _AT_CWD else f"/proc/{pid}/fd/{number}"
    if call != "fchmod":
        memory = _read_memory(pid, args[1], 4096)
        if not (name := os.fsdecode(memory.partition(b"\0")[0])):
            raise OSError(errno.ENOENT, "no name")
        # glibc changes a file that it holds open by this name.
        own = name.startswith("/proc/self/")
        path = os.path.join(path, name.replace("self", str(pid), 1) if own else name)
    return path, args[1 if call == "fchmod" else 2]


def listen_inside(info: bytes) -> socket.socket | None:
    """Under bubblewrap: a listener on the command's own loopback. `info` is from `--info-fd`."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            # In a child, since a process cannot leave a user namespace again.
            if (child := os.fork()) == 0:
                try:
                    _send_listener(json.loads(info)["child-pid"], theirs)
                finally:
                    os._exit(0)
        os.waitpid(child, 0)
        sent = socket.recv_fds(ours, 1, 1)[1]
    return socket.socket(fileno=sent[0]) if sent else None


def _send_listener(pid: int, parent: socket.socket) -> None:
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    with suppress(OSError):  # Root may be in that user namespace already.
        _call("setns", fcntl.ioctl(network, _NS_GET_USERNS), 0)
    _call("setns", network, 0)
    listener = socket.socket()
    listener.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)  # The loopback may not be up yet.
    listener.bind(PROXY)
    listener.listen(256)
    socket.send_fds(parent, [b"."], [listener.fileno()])


def pass_on(listener: socket.socket, channel: socket.socket) -> None:
    """Send the service each connection that comes to the listener."""
    with suppress(OSError):
        while True:
            with listener.accept()[0] as connection:
                socket.send_fds(channel, [b"."], [connection.fileno()])


def _connect(pid: int, number: int, address: int, channel: socket.socket | None) -> tuple[int, int]:
    """Under Landlock: a socket to put in the place of the one that a command would connect.

    Returns its descriptor, and the flags of the command's own.
    """
    if channel is None or _read_memory(pid, address, 8) != _PROXY_ADDRESS:
        raise OSError(errno.ENETUNREACH, "not the proxy")
    flags = int(Path(f"/proc/{pid}/fdinfo/{number}").read_text().split("flags:")[1].split()[0], 8)
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as near:
        near.connect(listener.getsockname())
        far, peer = listener.accept()
        with far:
            if peer != near.getsockname():
                raise OSError(errno.ECONNREFUSED, "another program came first")
            socket.send_fds(channel, [b"."], [far.fileno()])
        near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        near.setblocking(not flags & os.O_NONBLOCK)
        return near.detach(), flags
