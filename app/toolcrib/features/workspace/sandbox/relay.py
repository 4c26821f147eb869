"""How a command's connections reach the service's proxy, when it has no other network.

Each goes to the service as a file descriptor, on the command's own channel. So the proxy has no
port that another program could use.
"""

import errno
import fcntl
import json
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

from toolcrib.features.workspace.sandbox import kernel
from toolcrib.features.workspace.sandbox.launch import PROXY

_NS_GET_USERNS, _IP_FREEBIND = 0xB701, 15
_PROXY_ADDRESS = struct.pack("=H", socket.AF_INET) + PROXY[1].to_bytes(2) + bytes([127, 0, 0, 1])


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


def connect(pid: int, number: int, address: bytes, channel: socket.socket) -> tuple[int, int]:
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
