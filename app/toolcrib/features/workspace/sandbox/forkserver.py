"""A small process that forks a keeper for each command.

Starting Python for each would take longer than most commands do. Forking the service, with its
threads and its secrets, is neither quick nor safe.
"""

import os
import pickle
import select
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from toolcrib.features.workspace.sandbox import kernel
from toolcrib.features.workspace.sandbox.keeper import keep


def main() -> None:
    """Each message on stdin carries one call's sockets. Ends when the service does."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # Out of memory, the kernel should pick a command, and not the service.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_bytes(b"1000")
    while _fork_keeper():
        pass


def _fork_keeper() -> bool:
    """Fork a keeper that waits for the next call. Returns False once the service is gone."""
    read_end, write_end = os.pipe()
    if os.fork() == 0:
        try:
            with socket.socket(fileno=0) as service:
                calls = socket.recv_fds(service, 1, 2)[1]
            if calls:
                os.open(os.devnull, os.O_RDONLY)  # Takes the place of stdin.
                with suppress(OSError):
                    os.write(write_end, b".")
                _serve(*(socket.socket(fileno=each) for each in calls))
        finally:
            os._exit(0)
    os.close(write_end)
    with open(read_end, "rb", buffering=0) as pipe:
        return bool(pipe.read(1))


def _serve(call: socket.socket, channel: socket.socket | None = None) -> None:
    """The service gets one byte once the command has started, and then its outcome."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # A supervisor signals every process of the service. A keeper stays to clean up.
    signal.signal(signal.SIGTERM, lambda *_: None)
    # `nohup` and `&` ignore these, and a command that inherited that would be deaf to Ctrl-C.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    if sys.platform == "linux":
        kernel.adopt_orphans()
    launch = pickle.load(call.makefile("rb"))

    def is_wanted() -> bool:
        # The service sends no more, so the socket turns readable only when it hangs up or dies.
        return not select.select([call], [], [], 0)[0]

    def on_start() -> None:
        with suppress(OSError):
            call.send(b".")

    try:
        reply: object = keep(launch, is_wanted, on_start, channel)
    except OSError as error:
        reply = error
    call.sendall(pickle.dumps(reply))
    call.shutdown(socket.SHUT_RDWR)
