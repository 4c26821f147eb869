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
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from toolcrib.sandbox.launch import JobFolder, Launch, Outcome, Ruleset
from toolcrib.sandbox.output import COLUMNS, ROWS, Capture

if sys.platform != "win32":
    import fcntl
    import termios
if sys.platform == "linux":
    from toolcrib.sandbox import kernel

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
    service = socket.socket(fileno=0)
    while sockets := socket.recv_fds(service, 1, 3)[1]:
        if os.fork() == 0:
            try:
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                _serve(*(socket.socket(fileno=each) for each in sockets))
            finally:
                os._exit(0)
        for each in sockets:
            os.close(each)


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
    channel, stdio = next(sockets) if launch.proxied else None, next(sockets, None)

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
    job = launch.job
    try:
        process, terminal = _spawn(launch, channel, stdio)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        if job:
            job.take([f"The command could not start: {error}\n".encode()])
            job.finish(126)
        on_start()
        raise OSError(str(error)) from None
    stdout, stderr = map(Capture, launch.spills)
    pipes = [(process.stdout, job or stdout), (process.stderr, stderr)]
    readers = [_start_thread(sink.take, _chunks(pipe.fileno())) for pipe, sink in pipes if pipe]
    if job and terminal is not None:
        readers.append(_start_thread(job.take, _chunks(terminal)))
        _start_thread(_forward_input, job, terminal)
    waiter = _start_thread(_wait, process)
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
    return Outcome(TIMED_OUT if timed_out else code, timed_out, stdout, stderr)


def _chunks(stream: int) -> Iterator[bytes]:
    with suppress(OSError):  # That is how a terminal ends.
        while data := os.read(stream, 65536):
            yield data


def _forward_input(job: JobFolder, terminal: int) -> None:
    with suppress(OSError):
        while True:
            for path in job.waiting_input():
                keys = path.read_bytes()
                path.unlink()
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


def _spawn(
    launch: Launch, channel: socket.socket | None, stdio: socket.socket | None
) -> "tuple[subprocess.Popen[bytes], int | None]":
    """The process, and the keeper's end of its terminal if it has one.

    `channel` takes the command's connections to the proxy, and `stdio` its stdin and stdout.
    """
    ruleset = launch.landlock
    with ExitStack() as stack:

        def holding(data: bytes) -> int:
            make = kernel.memory_file if sys.platform == "linux" else tempfile.TemporaryFile
            file = stack.enter_context(make())
            file.write(data)
            file.seek(0)
            return file.fileno()

        held = {item: holding(item) for item in launch.argv if isinstance(item, bytes)}
        argv = [item if isinstance(item, str) else str(held[item]) for item in launch.argv]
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
            if not launch.is_bubblewrap:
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
            [*argv, "-c", _prelude(launch, script if script in passed else 0), "bash"],
            bufsize=0,
            cwd=launch.cwd,
            env=launch.env,
            pass_fds=passed,
            preexec_fn=(lambda: [step() for step in steps]) if steps else None,
            **streams,
        )
    return process, terminal


def _start_thread(function: Callable[..., object], *args: object) -> threading.Thread:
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
            _start_thread(kernel.supervise, socket.recv_fds(ours, 1, 1)[1][0], ruleset, channel)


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
            if listener := kernel.listen_inside(pipe.read()):
                _start_thread(kernel.pass_on, listener, channel)


def _prelude(launch: Launch, script: int) -> str:
    """The script for `bash -c`. It reads the command from a file: an argument holds only 128 KB."""
    options = ["-c 0", f"-f {launch.file_bytes // 1024}"]
    if sys.platform == "linux":
        # The kernel may count all of the user's threads, so allow for those that run already.
        running = int(Path("/proc/loadavg").read_bytes().split()[3].split(b"/")[1])
        options += [f"-u {running + launch.processes}", f"-d {launch.memory_bytes // 1024}"]
    # One at a time: a limit is refused where the service's own is lower.
    steps = [f"ulimit {option} 2>&-" for option in options]
    steps.append(f'IFS= read -u {script} -rd "" BASH_EXECUTION_STRING')
    steps.append(f"exec {script}<&-" if script else "exec </dev/null")
    return "; ".join([*steps, 'eval "$BASH_EXECUTION_STRING"'])
