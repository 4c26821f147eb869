"""Landlock does not govern chmod. So seccomp hands each such call to the keeper, which makes it
for the command if the file lies in a writable folder."""

import ctypes
import errno
import fcntl
import os
import select
import struct
from contextlib import ExitStack, suppress

from toolcrib.features.workspace.sandbox import kernel
from toolcrib.features.workspace.sandbox.launch import Ruleset

# From <linux/seccomp.h>.
_RECEIVE, _SEND, _IS_VALID = 0xC0502100, 0xC0182101, 0x80082102
_NOTICE = struct.Struct("=QIIiIQ6Q")
_AT_CWD = -100


def serve(listener: int, ruleset: Ruleset) -> None:
    """Run this in a thread. It returns when the command's last process has ended."""
    kernel.drop_capabilities()
    writable = tuple(f"{p}/" for p, rights in ruleset.paths.items() if rights & kernel.MAKE_DIR)
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    while waiting.poll()[0][1] & select.POLLIN:
        with suppress(OSError):  # The caller was killed meanwhile.
            notice = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTICE.size))
            ticket, pid, _, number, _, _, *args = _NOTICE.unpack(notice)
            error = 0
            try:
                with ExitStack() as stack:
                    file, mode = _target(pid, ruleset.chmod_calls[number], args, stack)
                    # Still waiting, so `pid` was not some later process.
                    fcntl.ioctl(listener, _IS_VALID, struct.pack("=Q", ticket))
                    if not f"{os.readlink(file)}/".startswith(writable):
                        raise OSError(errno.EPERM, "outside")
                    os.chmod(file, mode & 0o7777)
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
