"""One command, from its start to the end of its last process.

A keeper is a process of its own, outside the sandbox. So output never passes through the service,
and the command ends even if the service is killed. On Windows it is a thread, and does less.
"""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from toolcrib.features.workspace.sandbox import kernel
from toolcrib.features.workspace.sandbox.jobfolder import JobFolder
from toolcrib.features.workspace.sandbox.launch import Excerpt, Launch, Limits, Outcome, Ruleset

if sys.platform == "linux":
    from toolcrib.features.workspace.sandbox import modes

TIMED_OUT = 124
# A command that runs longer gives way to the service. A short one is not kept waiting.
BRIEF_SECONDS = 0.25


def keep(launch: Launch, is_wanted: Callable[[], bool]) -> Outcome:
    """Run the command until it exits, its time is up or it is not wanted. Raises OSError."""
    job = JobFolder(Path(launch.job)) if launch.job else None
    stdout, stderr = Excerpt(), Excerpt()
    try:
        process = _start(launch)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        if job:
            job.write(f"The command could not start: {error}\n".encode())
            job.finish(126)
        raise OSError(str(error)) from None
    pipes = [(process.stdout, job or stdout), (process.stderr, stderr)]
    readers = [_in_thread(_copy, pipe, sink.write) for pipe, sink in pipes if pipe]
    waiter = _in_thread(_wait, process)
    started = time.monotonic()
    timed_out = gave_way = False
    while waiter.is_alive() and is_wanted() and (job is None or job.beat()):
        age = time.monotonic() - started
        if timed_out := age > launch.timeout:
            break
        if age > BRIEF_SECONDS and not gave_way:
            gave_way = True
            _give_way()
        waiter.join(0.05)
    _end(process, waiter)
    for reader in readers:
        reader.join(1)
    code = process.returncode if process.returncode >= 0 else 128 - process.returncode
    if job:
        job.finish(code)
    return Outcome(TIMED_OUT if timed_out else code, timed_out, stdout, stderr)


def _in_thread(function: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread


def _start(launch: Launch) -> "subprocess.Popen[bytes]":
    with ExitStack() as stack:

        def holding(data: bytes) -> int:
            file = stack.enter_context(_scratch_file())
            file.write(data)
            file.seek(0)
            return file.fileno()

        given, ruleset = launch.confinement.argv, launch.confinement.landlock
        held = {item: holding(item) for item in given if isinstance(item, bytes)}
        argv = [item if isinstance(item, str) else str(held[item]) for item in given]
        return subprocess.Popen(
            [*argv, "-c", _prelude(launch.limits), "bash"],
            stdin=holding(launch.command.encode(errors="replace")),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if launch.job else subprocess.PIPE,
            bufsize=0,
            cwd=launch.cwd,
            env=launch.confinement.env,
            pass_fds=list(held.values()),
            process_group=None if sys.platform == "win32" else 0,
            preexec_fn=stack.enter_context(_landlocked(ruleset)) if ruleset else None,
        )


@contextmanager
def _landlocked(ruleset: Ruleset) -> Iterator[Callable[[], None]]:
    """What the child runs before bash. Once it has, the keeper answers its chmod calls."""
    ours, theirs = socket.socketpair()

    def confine() -> None:
        if listener := kernel.confine(ruleset):
            socket.send_fds(theirs, [b"."], [listener])

    with ours, theirs:
        yield confine
        if ruleset.chmod_calls:
            _in_thread(modes.serve, socket.recv_fds(ours, 1, 1)[1][0], ruleset)


def _scratch_file() -> IO[bytes]:
    if sys.platform == "linux":
        return open(os.memfd_create("toolcrib"), "w+b")
    return tempfile.TemporaryFile()


def _prelude(limits: Limits) -> str:
    """What bash is told to do. The command comes on stdin, as an argument may hold only 128 KB."""
    options = ["-c 0", f"-f {limits.file_bytes // 1024}"]
    if sys.platform == "linux":
        # The kernel may count all of the user's threads, so allow for those that run already.
        running = int(Path("/proc/loadavg").read_bytes().split()[3].split(b"/")[1])
        options += [f"-u {running + limits.processes}", f"-d {limits.memory_bytes // 1024}"]
    # One at a time: a limit is refused where the service's own is lower.
    steps = [f"ulimit {option} 2>&-" for option in options]
    steps += ['IFS= read -rd "" BASH_EXECUTION_STRING', "exec </dev/null"]
    return "; ".join([*steps, 'eval "$BASH_EXECUTION_STRING"'])


def _give_way() -> None:
    """Lower the priority of every thread from here down. Those that they start inherit it."""
    ahead = [str(os.getpid())] if sys.platform == "linux" else []
    while ahead:
        with suppress(OSError):
            for thread in Path(f"/proc/{ahead.pop()}/task").iterdir():
                with suppress(OSError):
                    os.setpriority(os.PRIO_PROCESS, int(thread.name), 10)
                    ahead += (thread / "children").read_text().split()


def _copy(pipe: IO[bytes], write: Callable[[bytes], None]) -> None:
    with pipe:
        while data := pipe.read(65536):
            write(data)


def _wait(process: "subprocess.Popen[bytes]") -> None:
    if sys.platform == "win32":
        process.wait()
        return
    while (ended := os.wait())[0] != process.pid:
        pass  # An adopted orphan.
    process.returncode = os.waitstatus_to_exitcode(ended[1])


def _end(process: "subprocess.Popen[bytes]", waiter: threading.Thread) -> None:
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
