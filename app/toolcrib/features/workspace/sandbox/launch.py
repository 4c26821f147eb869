"""What the service and a command's keeper say to each other."""

from typing import NamedTuple


class Ruleset(NamedTuple):
    """What a process takes on under Landlock, before it becomes bash."""

    paths: dict[str, int]
    """Real paths, with the rights beneath each."""
    seccomp: bytes
    chmod_calls: dict[int, str]
    """The system calls that the filter hands to the keeper, by number."""


class Confinement(NamedTuple):
    """How a sandbox wants bash started."""

    argv: list[str | bytes]
    """A `bytes` item stands for the number of a file descriptor that holds those bytes."""
    env: dict[str, str]
    landlock: Ruleset | None = None


class Limits(NamedTuple):
    processes: int
    memory_bytes: int
    file_bytes: int


class Launch(NamedTuple):
    command: str
    cwd: str
    confinement: Confinement
    limits: Limits
    timeout: float = float("inf")
    job: str | None = None
    """The folder that takes a background job's output and state."""


class Outcome(NamedTuple):
    exit_code: int
    timed_out: bool
    stdout: "Excerpt"
    stderr: "Excerpt"


class Excerpt:
    """The start and the end of a stream, in flat memory."""

    KEPT = 32_000

    def __init__(self) -> None:
        self.head = self.tail = b""
        self.size = 0

    def write(self, data: bytes) -> None:
        room = self.KEPT - len(self.head)
        self.head += data[:room]
        self.tail = (self.tail + data[room:][-self.KEPT :])[-self.KEPT :]
        self.size += len(data)

    def text(self, room: int) -> str:
        """All of it if it fits in `room` bytes, else both ends and a note of the gap."""
        kept = self.head + self.tail
        if self.size > room:
            half = room // 2
            advice = "Send the output to a file, and read or search that"
            note = f"\n[truncated: {self.size - 2 * half} bytes. {advice}.]\n"
            kept = kept[:half] + note.encode() + kept[-half:]
        return kept.decode(errors="replace")
