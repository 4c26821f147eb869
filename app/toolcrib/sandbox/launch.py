"""What passes between the service and a command's keeper: two messages, and a job's folder."""

import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from toolcrib.sandbox.output import Capture, Spill

# Where a command finds the proxy. Nothing listens there outside its sandbox.
PROXY = ("127.0.0.1", 61080)
SEGMENT_BYTES = 4 * 1024 * 1024
SILENT_SECONDS = 15


class Ruleset(NamedTuple):
    """The Landlock and seccomp rules that a process applies to itself before it execs bash."""

    paths: dict[str, int]
    """Real paths, with the rights beneath each."""
    seccomp: bytes
    supervised: dict[int, str]
    """The system calls that the filter hands to the keeper, by number."""


class Launch(NamedTuple):
    """All that a keeper needs to run one command."""

    command: str
    cwd: str
    argv: list[str | bytes]
    """What starts bash. A `bytes` item stands for a file descriptor that holds those bytes."""
    env: dict[str, str]
    landlock: Ruleset | None = None
    is_bubblewrap: bool = False
    processes: int = 0
    memory_bytes: int = 0
    file_bytes: int = 0
    proxied: bool = False
    """Whether its network is the proxy."""
    spills: tuple[Spill | None, Spill | None] = (None, None)
    """For stdout and stderr."""
    timeout: float = float("inf")
    job: "JobFolder | None" = None
    """Takes a background job's output and state."""
    tty: bool = False
    lowest_priority: bool = False


class Outcome(NamedTuple):
    exit_code: int
    timed_out: bool
    stdout: Capture
    stderr: Capture


class JobFolder:
    """A job's state, as files: its keeper writes them, and any worker or replica reads them.

    <offset>.log   output from that byte on; only the newest two are kept
    alive          touched every second while the keeper lives
    stop           asks the keeper to end the job
    input/         what is still to be typed, if the job has a terminal
    notes.json     why the service stopped the job, and which hosts it refused
    exit           the exit code
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._written = self._segment = 0
        self._next_beat = 0.0

    def take(self, chunks: Iterable[bytes]) -> None:
        for data in chunks:
            with suppress(OSError):  # A full disk loses output, and does not stall the job.
                self._write(data)

    def _write(self, data: bytes) -> None:
        if self._written - self._segment >= SEGMENT_BYTES:
            self._segment = self._written
            for start in self._segments()[:-1]:
                (self.path / f"{start}.log").unlink()
        with (self.path / f"{self._segment}.log").open("ab") as file:
            file.write(data)
        self._written += len(data)

    @property
    def has_terminal(self) -> bool:
        return (self.path / "input").is_dir()

    def send_input(self, keys: bytes) -> None:
        self._replace(f"input/{time.time_ns()}-{os.getpid()}.keys", keys)

    def waiting_input(self) -> list[Path]:
        return sorted((self.path / "input").glob("*.keys"))

    def notes(self) -> dict[str, Any]:
        with suppress(OSError):
            return dict(json.loads((self.path / "notes.json").read_bytes()))
        return {}

    def set_notes(self, notes: dict[str, Any]) -> None:
        with suppress(OSError):
            self._replace("notes.json", json.dumps(notes).encode())

    def beat(self) -> bool:
        """Write the heartbeat. Returns whether the job should go on."""
        if time.monotonic() > self._next_beat:
            self._next_beat = time.monotonic() + 1
            with suppress(OSError):
                (self.path / "alive").touch()
        return self.path.exists() and not (self.path / "stop").exists()

    def finish(self, exit_code: int) -> None:
        with suppress(OSError):
            self._replace("exit", str(exit_code).encode())

    def stop(self) -> None:
        with suppress(FileNotFoundError):  # It has ended, and was removed.
            (self.path / "stop").touch()

    def state(self) -> dict[str, Any]:
        """Whether it runs, and its exit code. A job that went down with its machine has none."""
        with suppress(FileNotFoundError):
            return {"running": False, "exit_code": int((self.path / "exit").read_text())}
        last_beat = 0.0
        with suppress(FileNotFoundError):
            last_beat = (self.path / "alive").stat().st_mtime
        return {"running": time.time() - last_beat < SILENT_SECONDS, "exit_code": None}

    def read(self, offset: int, size: int) -> tuple[int, bytes]:
        """Output from this byte, or from the oldest that is kept, and where it starts."""
        first, data = offset, b""
        for start in self._segments():
            with suppress(FileNotFoundError), (self.path / f"{start}.log").open("rb") as file:
                if not data:
                    first = max(offset, start)
                if 0 <= (skip := first + len(data) - start) <= os.fstat(file.fileno()).st_size:
                    file.seek(skip)
                    data += file.read(size - len(data))
        return first, data

    def size(self) -> int:
        """The offset of the output's end."""
        with suppress(IndexError, FileNotFoundError):
            last = self._segments()[-1]
            return last + (self.path / f"{last}.log").stat().st_size
        return 0

    def _replace(self, name: str, data: bytes) -> None:
        (self.path / f"{name}.new").write_bytes(data)
        (self.path / f"{name}.new").replace(self.path / name)

    def _segments(self) -> list[int]:
        return sorted(int(path.stem) for path in self.path.glob("*.log"))
