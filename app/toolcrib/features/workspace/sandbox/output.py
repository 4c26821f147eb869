"""A command's output, in flat memory."""

import codecs
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from toolcrib.features.workspace.files.pinned import pinned
from toolcrib.features.workspace.sandbox.screen import Screen


class Spill(NamedTuple):
    """The file that takes a stream which is too long for a result."""

    real: str
    shown: str
    """Its path as the agent gives it."""
    most: int


class Capture:
    """The start and the end of a stream, as a terminal would show it."""

    def __init__(self, kept: int = 32_000, spill: Spill | None = None) -> None:
        self.head = self.tail = b""
        self.size = 0
        self._kept = kept
        self._spill = spill
        self._spilled = 0

    def take(self, chunks: Iterable[bytes]) -> None:
        screen = Screen(lambda text: self._write(text.encode()))
        for text in codecs.iterdecode(chunks, "utf-8", "replace"):
            screen.feed(text)
        screen.flush()

    def text(self, room: int) -> str:
        """All of it if it fits in `room` bytes, else both ends and a note of the gap."""
        kept = self.head + self.tail
        if self.size > room:
            if len(kept) == self.size and not self._spilled:
                self._save(kept)
            half = room // 2
            note = f"\n[truncated: {self.size - 2 * half} bytes. {self._advice()}]\n"
            kept = kept[:half] + note.encode() + kept[-half:]
        return kept.decode(errors="replace")

    def _advice(self) -> str:
        if not (self._spill and self._spilled):
            return "To see them, send the output to a file and show it in parts."
        part = "The whole is" if self._spilled == self.size else f"Its first {self._spilled} are"
        return f"{part} in {self._spill.shown}"

    def _write(self, data: bytes) -> None:
        if self.size + len(data) > 2 * self._kept:
            self._save(data if self._spilled else self.head + self.tail + data)
        room = self._kept - len(self.head)
        self.head += data[:room]
        self.tail = (self.tail + data[room:][-self._kept :])[-self._kept :]
        self.size += len(data)

    def _save(self, data: bytes) -> None:
        if self._spill and (data := data[: max(self._spill.most - self._spilled, 0)]):
            spill, self._spill = self._spill, None  # After a failure the file would have a gap.
            with suppress(OSError), pinned(spill.real, create=True) as entry:
                with entry.open("ab") as file:
                    self._spilled += file.write(data)
                self._spill = spill
