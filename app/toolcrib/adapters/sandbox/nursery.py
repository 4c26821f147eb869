"""A small process that forks a keeper for each command.

Starting Python anew would take 20 ms a command, and forking the service, with its threads and
its secrets, is neither quick nor safe.
"""

import os
import pickle
import select
import signal
import socket
import sys
from contextlib import suppress

from toolcrib.adapters.sandbox import kernel
from toolcrib.adapters.sandbox.keeper import keep


def main() -> None:
    """Each message on stdin carries one call's socket. Ends when the service does."""
    service = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while calls := socket.recv_fds(service, 1, 1)[1]:
        with socket.socket(fileno=calls[0]) as call, suppress(OSError):
            if os.fork() == 0:
                try:
                    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                    _serve(call)
                finally:
                    os._exit(0)


def _serve(call: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # A supervisor signals every process of the service. A keeper stays to clean up.
    signal.signal(signal.SIGTERM, lambda *_: None)
    if sys.platform == "linux":
        kernel.adopt_orphans()
    launch = pickle.load(call.makefile("rb"))
    try:
        # The service sends no more, so the socket turns readable only when it hangs up or dies.
        reply: object = keep(launch, lambda: not select.select([call], [], [], 0)[0])
    except OSError as error:
        reply = error
    call.sendall(pickle.dumps(reply))
    call.shutdown(socket.SHUT_RDWR)
