"""The messages between the service and a command's keeper."""

from typing import NamedTuple

from toolcrib.sandbox.output import Capture

# Where a command finds the proxy. Nothing listens there outside its sandbox.
PROXY = ("127.0.0.1", 61080)


class Ruleset(NamedTuple):
    """The Landlock and seccomp rules that a process applies to itself before it execs bash."""

    paths: dict[str, int]
    """Real paths, with the rights beneath each."""
    seccomp: bytes
    supervised: dict[int, str]
    """The system calls that the filter hands to the keeper, by number."""


class Confinement(NamedTuple):
    """How a sandbox wants bash started."""

    argv: list[str | bytes]
    """A `bytes` item stands for the number of a file descriptor that holds those bytes."""
    env: dict[str, str]
    landlock: Ruleset | None = None
    is_bubblewrap: bool = False


class Limits(NamedTuple):
    processes: int
    memory_bytes: int
    file_bytes: int


class Launch(NamedTuple):
    command: str
    cwd: str
    confinement: Confinement
    limits: Limits
    stdout: Capture
    stderr: Capture
    timeout: float = float("inf")
    job: str | None = None
    """The folder that takes a background job's output and state."""
    tty: bool = False
    lowest_priority: bool = False
    stdio: bool = False
    """Whether its stdin and stdout are a socket that the service holds."""


class Outcome(NamedTuple):
    exit_code: int
    timed_out: bool
    stdout: Capture
    stderr: Capture
