"""The system calls that Landlock cannot govern. Seccomp hands them to the keeper, which makes them
for the command: `chmod` in a writable folder, and `connect` to the proxy. None is ever let through,
so nothing is gained by changing its arguments meanwhile."""

import ctypes
import errno
import fcntl
import os
import select
import socket
import struct
from contextlib import ExitStack, suppress

from toolcrib.features.workspace.sandbox import kernel, relay
from toolcrib.features.workspace.sandbox.launch import Ruleset

# From <linux/seccomp.h>.
_RECEIVE, _SEND, _IS_VALID, _ADD_FD = 0xC0502100, 0xC0182101, 0x80082102, 0x40182103
_REPLACE_FD = 1
_NOTICE = struct.Struct("=QIIiIQ6Q")
_AT_CWD = -100


def serve(listener: int, ruleset: Ruleset, channel: socket.socket | None) -> None:
    """Run this in a thread. It returns when the command's last process has ended."""
    kernel.drop_capabilities()
    writable = tuple(f"{p}/" for p, rights in ruleset.paths.items() if rights & kernel.MAKE_DIR)

    def chmod(ticket: int, pid: int, call: str, args: list[int]) -> None:
        with ExitStack() as stack:
            file, mode = _target(pid, call, args, stack)
            # Still waiting, so `pid` was not some later process.
            fcntl.ioctl(listener, _IS_VALID, struct.pack("=Q", ticket))
            if not f"{os.readlink(file)}/".startswith(writable):
                raise OSError(errno.EPERM, "outside")
            os.chmod(file, mode & 0o7777)

    def connect(ticket: int, pid: int, args: list[int]) -> None:
        if channel is None:
            raise OSError(errno.ENETUNREACH, "no proxy")
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            address = os.pread(memory.fileno(), 8, args[1])
        number = args[0] & 0xFFFFFFFF
        made, flags = relay.connect(pid, number, address, channel)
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
            call, error = ruleset.supervised[number], 0
            try:
                connect(ticket, pid, args) if call == "connect" else chmod(ticket, pid, call, args)
            except (OSError, OverflowError) as refusal:
                error = getattr(refusal, "errno", None) or errno.EFAULT
            fcntl.ioctl(listener, _SEND, struct.pack("=QqiI", ticket, 0, -error, 0))


def _target(pid: int, call: str, args: list[int], stack: ExitStack) -> tuple[str, int]:
    """The file that the call means, and the mode. It is held open, so it cannot be swapped."""

    def hold(path: str, flags: int) -> int:
        stack.callback(os.close, held := os.open(path, flags))
        return held

    if call == "chmod":
        args = [_AT_CWD, *args]
    number = ctypes.c_int(args[0]).value
    path = f"/proc/{pid}/cwd" if number == _AT_CWD else f"/proc/{pid}/fd/{number}"
    if call != "fchmod":
        memory = os.pread(hold(f"/proc/{pid}/mem", os.O_RDONLY), 4096, args[1])
        if not (name := os.fsdecode(memory.partition(b"\0")[0])):
            raise OSError(errno.ENOENT, "no name")
        # glibc changes a file that it holds open by this name.
        own = name.startswith("/proc/self/")
        path = os.path.join(path, name.replace("self", str(pid), 1) if own else name)
    return f"/proc/self/fd/{hold(path, os.O_PATH)}", args[1 if call == "fchmod" else 2]
