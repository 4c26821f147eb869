"""The messages between the service and a command's keeper."""

from typing import NamedTuple

from toolcrib.sandbox.output import Capture, Spill

# Where a command finds the proxy. Nothing listens there outside its sandbox.
PROXY = ("127.0.0.1", 61080)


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
    job: str | None = None
    """The folder that takes a background job's output and state."""
    tty: bool = False
    lowest_priority: bool = False


class Outcome(NamedTuple):
    exit_code: int
    timed_out: bool
    stdout: Capture
    stderr: Capture
