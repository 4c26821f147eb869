"""Starting a command's bash inside its sandbox, on pipes or on a terminal."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from toolcrib.sandbox import kernel
from toolcrib.sandbox.launch import Launch, Limits, Ruleset
from toolcrib.sandbox.output import COLUMNS, ROWS

if sys.platform != "win32":
    import fcntl
    import termios
if sys.platform == "linux":
    from toolcrib.sandbox import supervisor


def spawn(
    launch: Launch, channel: socket.socket | None, stdio: socket.socket | None
) -> "tuple[subprocess.Popen[bytes], int | None]":
    """The process, and the keeper's end of its terminal if it has one.

    `channel` takes the command's connections to the proxy, and `stdio` its stdin and stdout.
    """
    confinement, ruleset = launch.confinement, launch.confinement.landlock
    with ExitStack() as stack:

        def holding(data: bytes) -> int:
            file = stack.enter_context(_scratch_file())
            file.write(data)
            file.seek(0)
            return file.fileno()

        held = {item: holding(item) for item in confinement.argv if isinstance(item, bytes)}
        argv = [item if isinstance(item, str) else str(held[item]) for item in confinement.argv]
        passed, script = list(held.values()), holding(launch.command.encode(errors="replace"))
        steps: list[Callable[[], object]] = []
        terminal = None
        if launch.tty:
            terminal, inner = os.openpty()
            stack.callback(os.close, inner)
            termios.tcsetwinsize(inner, (ROWS, COLUMNS))
            streams: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], inner)
            streams["start_new_session"] = True
            passed.append(script)
            # Under bubblewrap bash takes the terminal itself: Ctrl-C would end bwrap.
            if not confinement.is_bubblewrap:
                steps.append(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
            if ruleset:
                ruleset.paths.update(dict.fromkeys([os.ttyname(inner), "/dev/tty"], kernel.DEVICE))
        else:
            errors = subprocess.STDOUT if launch.job else subprocess.PIPE
            streams = {"stdin": script, "stdout": subprocess.PIPE, "stderr": errors}
            streams["process_group"] = None if sys.platform == "win32" else 0
        if stdio:
            streams["stdin"] = streams["stdout"] = stack.enter_context(stdio)
            passed.append(script)
        if ruleset:
            steps.append(stack.enter_context(_landlocked(ruleset, channel)))
        elif channel:
            info, block = stack.enter_context(_listening_inside(channel))
            argv[1:1] = ["--info-fd", str(info), "--block-fd", str(block)]
            passed += [info, block]
        process = subprocess.Popen(
            [*argv, "-c", _prelude(launch.limits, script if script in passed else 0), "bash"],
            bufsize=0,
            cwd=launch.cwd,
            env=confinement.env,
            pass_fds=passed,
            preexec_fn=(lambda: [step() for step in steps]) if steps else None,
            **streams,
        )
    return process, terminal


def start_thread(function: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread


@contextmanager
def _landlocked(ruleset: Ruleset, channel: socket.socket | None) -> Iterator[Callable[[], None]]:
    """What the child runs before bash. Once it has, the keeper answers its supervised calls."""
    ours, theirs = socket.socketpair()

    def confine() -> None:
        if listener := kernel.confine(ruleset):
            socket.send_fds(theirs, [b"."], [listener])

    with ours, theirs:
        yield confine
        if ruleset.supervised:
            start_thread(supervisor.serve, socket.recv_fds(ours, 1, 1)[1][0], ruleset, channel)


@contextmanager
def _listening_inside(channel: socket.socket) -> Iterator[tuple[int, int]]:
    """Two descriptors for bwrap: it names its child on one, and waits until the other closes."""
    (told, info), (block, release) = os.pipe(), os.pipe()
    with open(told, "rb") as pipe, open(release, "wb"):
        try:
            yield info, block
        finally:
            os.close(info)
            os.close(block)
        # If this fails, the command runs with no network.
        with suppress(OSError):
            if listener := supervisor.listen_inside(pipe.read()):
                start_thread(supervisor.pass_on, listener, channel)


def _scratch_file() -> IO[bytes]:
    if sys.platform == "linux":
        return open(kernel.memory_file("toolcrib"), "w+b")
    return tempfile.TemporaryFile()


def _prelude(limits: Limits, script: int) -> str:
    """The script for `bash -c`. It reads the command from a file: an argument holds only 128 KB."""
    options = ["-c 0", f"-f {limits.file_bytes // 1024}"]
    if sys.platform == "linux":
        # The kernel may count all of the user's threads, so allow for those that run already.
        running = int(Path("/proc/loadavg").read_bytes().split()[3].split(b"/")[1])
        options += [f"-u {running + limits.processes}", f"-d {limits.memory_bytes // 1024}"]
    # One at a time: a limit is refused where the service's own is lower.
    steps = [f"ulimit {option} 2>&-" for option in options]
    steps.append(f'IFS= read -u {script} -rd "" BASH_EXECUTION_STRING')
    steps.append(f"exec {script}<&-" if script else "exec </dev/null")
    return "; ".join([*steps, 'eval "$BASH_EXECUTION_STRING"'])
