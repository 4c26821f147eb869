"""The keeper, which supervises one command until its last process has ended.

A keeper is a process of its own, outside the sandbox. So output never passes through the service,
and the command ends even if the service is killed. On Windows it is a thread, and does less.

Keepers come from a small fork server. Starting Python for each would take longer than most commands
do, and forking the service, with its threads and its secrets, is neither quick nor safe.
"""

import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from toolcrib.sandbox import kernel
from toolcrib.sandbox.jobfolder import JobFolder
from toolcrib.sandbox.launch import Launch, Outcome
from toolcrib.sandbox.spawn import spawn, start_thread

TIMED_OUT = 124
# A command that runs longer than this gets a lower priority than the service.
BRIEF_SECONDS = 0.25
SET_UP_SECONDS = 0.05


def main() -> None:
    """The fork server, which ends with the service. A message on stdin has one call's sockets."""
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
                calls = socket.recv_fds(service, 1, 3)[1]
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


def _serve(call: socket.socket, *others: socket.socket) -> None:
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
    launch, sockets = pickle.load(call.makefile("rb")), iter(others)
    stdio, channel = next(sockets) if launch.stdio else None, next(sockets, None)

    def is_wanted() -> bool:
        # The service sends no more, so the socket turns readable only when it hangs up or dies.
        return not select.select([call], [], [], 0)[0]

    def on_start() -> None:
        with suppress(OSError):
            call.send(b".")

    try:
        reply: object = keep(launch, is_wanted, on_start, channel, stdio)
    except OSError as error:
        reply = error
    call.sendall(pickle.dumps(reply))
    call.shutdown(socket.SHUT_RDWR)


def keep(
    launch: Launch,
    is_wanted: Callable[[], bool],
    on_start: Callable[[], None] = lambda: None,
    channel: socket.socket | None = None,
    stdio: socket.socket | None = None,
) -> Outcome:
    """Run the command until it exits, its time is up or it is not wanted. Raises OSError."""
    job = JobFolder(Path(launch.job)) if launch.job else None
    try:
        process, terminal = spawn(launch, channel, stdio)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        if job:
            job.take([f"The command could not start: {error}\n".encode()])
            job.finish(126)
        on_start()
        raise OSError(str(error)) from None
    pipes = [(process.stdout, job or launch.stdout), (process.stderr, launch.stderr)]
    readers = [start_thread(sink.take, _chunks(pipe.fileno())) for pipe, sink in pipes if pipe]
    if job and terminal is not None:
        readers.append(start_thread(job.take, _chunks(terminal)))
        start_thread(_forward_input, job, terminal)
    waiter = start_thread(_wait, process)
    started, timed_out, reniced = time.monotonic(), False, False
    if launch.lowest_priority:
        # Not from the start: a sandbox is built under kernel locks that all others need too.
        waiter.join(SET_UP_SECONDS)
        _renice(19)
    on_start()
    while waiter.is_alive() and is_wanted() and (job is None or job.beat()):
        age = time.monotonic() - started
        if timed_out := age > launch.timeout:
            break
        if age > BRIEF_SECONDS and not reniced:
            reniced = True
            _renice(19 if launch.lowest_priority else 10)
        waiter.join(0.05)
    _kill_all(process, waiter)
    for reader in readers:
        reader.join(1)
    code = process.returncode if process.returncode >= 0 else 128 - process.returncode
    if job:
        job.finish(code)
    return Outcome(TIMED_OUT if timed_out else code, timed_out, launch.stdout, launch.stderr)


def _chunks(stream: int) -> Iterator[bytes]:
    with suppress(OSError):  # That is how a terminal ends.
        while data := os.read(stream, 65536):
            yield data


def _forward_input(job: JobFolder, terminal: int) -> None:
    with suppress(OSError):
        while True:
            for keys in job.take_input():
                while keys:
                    keys = keys[os.write(terminal, keys) :]
            time.sleep(0.025)


def _renice(niceness: int) -> None:
    """Lower the priority of every thread from here down. Those that they start inherit it."""
    ahead = [str(os.getpid())] if sys.platform == "linux" else []
    while ahead:
        with suppress(OSError):
            for thread in Path(f"/proc/{ahead.pop()}/task").iterdir():
                with suppress(OSError):
                    os.setpriority(os.PRIO_PROCESS, int(thread.name), niceness)
                    ahead += (thread / "children").read_text().split()


def _wait(process: "subprocess.Popen[bytes]") -> None:
    if sys.platform == "win32":
        process.wait()
        return
    while (ended := os.wait())[0] != process.pid:
        pass  # An adopted orphan.
    process.returncode = os.waitstatus_to_exitcode(ended[1])


def _kill_all(process: "subprocess.Popen[bytes]", waiter: threading.Thread) -> None:
    if sys.platform == "win32":
        if process.poll() is None:
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
        waiter.join()
        return
    with suppress(OSError):
        os.killpg(process.pid, 9)
    if process.returncode is None:
        with suppress(OSError):
            os.kill(process.pid, 9)
    waiter.join()
    # Those that left the group become our children, one generation after another.
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    with suppress(OSError):
        while found := [int(pid) for pid in children.read_bytes().split()]:
            for pid in found:
                os.kill(pid, 9)
            for pid in found:
                os.waitpid(pid, 0)
