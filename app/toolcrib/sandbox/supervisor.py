"""What the keeper does for its command: `chmod` in a writable folder, and connections to the proxy.

Landlock governs neither, so seccomp hands those calls to the keeper, which makes them itself. None
is ever let through, so nothing is gained by changing its arguments meanwhile. A connection goes to
the service as a file descriptor, so the proxy has no port that another program could use.
"""

import ctypes
import errno
import fcntl
import json
import os
import select
import socket
import struct
from contextlib import ExitStack, suppress
from pathlib import Path

from toolcrib.sandbox import kernel
from toolcrib.sandbox.launch import PROXY, Ruleset

# From <linux/seccomp.h>.
_RECEIVE, _SEND, _IS_VALID, _ADD_FD = 0xC0502100, 0xC0182101, 0x80082102, 0x40182103
_REPLACE_FD = 1
_NOTICE = struct.Struct("=QIIiIQ6Q")
_AT_CWD = -100
_NS_GET_USERNS, _IP_FREEBIND = 0xB701, 15
_PROXY_ADDRESS = struct.pack("=H", socket.AF_INET) + PROXY[1].to_bytes(2) + bytes([127, 0, 0, 1])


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
        replace(ticket, number, *_socket_to_proxy(pid, number, address, channel))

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
            call, error = ruleset.supervised[number], 0
            try:
                if call == "connect":
                    connect(ticket, pid, args)
                elif call == "listen":  # It gets a descriptor that never turns readable.
                    replace(ticket, args[0] & 0xFFFFFFFF, os.eventfd(0), os.O_CLOEXEC)
                else:
                    chmod(ticket, pid, call, args)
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
        kernel.enter(fcntl.ioctl(network, _NS_GET_USERNS))
    kernel.enter(network)
    listener = socket.socket()
    listener.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)  # The loopback may not be up yet.
    listener.bind(PROXY)
    listener.listen(256)
    socket.send_fds(parent, [b"."], [listener.fileno()])


def pass_on(listener: socket.socket, channel: socket.socket) -> None:
    with suppress(OSError):
        while True:
            with listener.accept()[0] as connection:
                socket.send_fds(channel, [b"."], [connection.fileno()])


def _socket_to_proxy(
    pid: int, number: int, address: bytes, channel: socket.socket
) -> tuple[int, int]:
    """Under Landlock: a socket to put in the place of the one that a command would connect.

    Returns its descriptor, and the flags of the command's own.
    """
    if not address.startswith(_PROXY_ADDRESS):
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
