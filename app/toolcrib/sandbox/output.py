"""A command's output as a terminal would show it, in flat memory.

Redraws are applied and colours dropped. Lines never wrap, so that a model can copy them.
"""

import codecs
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from toolcrib.sandbox.grants import pinned

ROWS, COLUMNS = 50, 200
_KEPT = 32_000
_LONGEST_LINE = 65_536
_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
_CONTROL = re.compile(
    r"\r(?!\n)|\x08|\x1b\[([0-?]{0,64})[ -/]{0,4}([@-~])"
    r"|\x1b[]P_][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\x1b[ -/]{0,4}[0-~]"
)
_UNFINISHED = re.compile(r"(?:\r|\x1b(?:\[[0-?]*[ -/]*|[]P_][^\x07\x1b\n]*\x1b?|[ -/]*))\Z")
_SILENT = dict.fromkeys(b"\x00\x07\x0e\x0f")


class Spill(NamedTuple):
    """The file that takes a stream which is too long for a result."""

    real: str
    shown: str
    """Its path as the agent gives it."""
    most: int


class Capture:
    """The start and the end of a stream, as a terminal would show it."""

    def __init__(self, spill: Spill | None = None) -> None:
        self.head = self.tail = b""
        self.size = 0
        self._spill = spill
        self._spilled = 0

    def take(self, chunks: Iterable[bytes]) -> None:
        terminal = Terminal(lambda text: self._write(text.encode()))
        for text in codecs.iterdecode(chunks, "utf-8", "replace"):
            terminal.feed(text)
        terminal.flush()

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
        if self.size + len(data) > 2 * _KEPT:
            self._save(data if self._spilled else self.head + self.tail + data)
        room = _KEPT - len(self.head)
        self.head += data[:room]
        self.tail = (self.tail + data[room:][-_KEPT:])[-_KEPT:]
        self.size += len(data)

    def _save(self, data: bytes) -> None:
        if self._spill and (data := data[: max(self._spill.most - self._spilled, 0)]):
            spill, self._spill = self._spill, None  # After a failure the file would have a gap.
            with suppress(OSError), pinned(spill.real, create=True) as entry:
                with entry.open("ab") as file:
                    self._spilled += file.write(data)
                self._spill = spill


class Terminal:
    """Rows that scroll off the top go to `write`. From a pipe, CRLF line ends stay as they are."""

    def __init__(self, write: Callable[[str], object], *, tty: bool = False) -> None:
        self._write = write
        self._tty = tty
        self._rows = [""]
        self._row = self._column = 0
        self._saved = (0, 0)
        self._top, self._bottom = 0, ROWS - 1
        """The rows that scroll."""
        self.held = ""
        """The start of a control sequence whose end has not come."""

    def feed(self, text: str) -> None:
        text, self.held, done = self.held + text, "", 0
        if "\x1b" in text or "\r" in text or "\b" in text:
            if unfinished := _UNFINISHED.search(text, max(len(text) - 2000, 0)):
                text, self.held = text[: unfinished.start()], unfinished[0]
            text = _COLOUR.sub("", text)
            text = text.replace("\r\n", "\n") if self._tty else text
            for control in _CONTROL.finditer(text):
                self._put(text[done : control.start()])
                self._control(control)
                done = control.end()
        self._put(text[done:])

    def flush(self) -> None:
        """Write what is on the screen, and start an empty one."""
        while len(self._rows) > self._row + 1 and not self._rows[-1]:
            self._rows.pop()
        self._write("\n".join(self._rows))
        self._rows, self._row, self._column = [""], 0, 0

    def _put(self, text: str) -> None:
        rows, done = self._rows, 0
        text = text.translate(_SILENT) if self._tty else text
        while done < len(text) and (self._row + 1, self._column) != (len(rows), len(rows[-1])):
            end = text.find("\n", done) % (len(text) + 1)
            piece = text[done:end].removesuffix("\r")
            row, after = rows[self._row].removesuffix("\r"), self._column + len(piece)
            if piece:
                row = row[: self._column].ljust(self._column) + piece + row[after:]
            rows[self._row], self._column = row + text[done + len(piece) : end], after
            if end < len(text):
                self._next_row()
            done = end + 1
        if done < len(text):
            # The usual case, at the end of the last row. The first of these may hold many lines.
            rows[-1:] = (rows[-1] + text[done:]).rsplit("\n", ROWS)
            if len(rows) > ROWS:
                self._write("\n".join(rows[:-ROWS]) + "\n")
                del rows[:-ROWS]
            self._row, self._column = len(rows) - 1, len(rows[-1])
        if self._column > _LONGEST_LINE:
            self.flush()

    def _next_row(self) -> None:
        if self._row == self._bottom:
            if self._top == 0 and self._bottom == ROWS - 1:
                self._write(self._rows[0] + "\n")
            self._scroll(self._top, 1)
        self._move(self._row + (self._row != self._bottom), 0)

    def _scroll(self, top: int, count: int) -> None:
        """Move the rows from `top` to the bottom of the region up, or down if negative."""
        rows, end = self._rows, self._bottom + 1
        rows += [""] * (end - len(rows))
        blank, part = [""] * abs(count), rows[top:end]
        rows[top:end] = (part[count:] + blank if count > 0 else blank + part)[: len(part)]

    def _move(self, row: int, column: int) -> None:
        self._row, self._column = min(max(row, 0), ROWS - 1), max(column, 0)
        self._rows += [""] * (self._row + 1 - len(self._rows))

    def _control(self, control: re.Match[str]) -> None:
        given = [min(int(n), COLUMNS) if n.isdigit() else 0 for n in (control[1] or "").split(";")]
        mode, count = given[0], given[0] or 1
        rows, row, column = self._rows, self._row, self._column
        line = rows[row]
        if (control[1] or "0")[0] in "<=>?":
            if control[1] in ("?47", "?1047", "?1049") and control[2] in "hl":
                self._switch_screen(entering=control[2] == "h")
            return
        match control[2] or control[0]:
            case "\r":
                self._column = 0
            case "\b" | "D":
                self._move(row, column - count)
            case "C":
                self._move(row, min(column + count, max(len(line), COLUMNS)))
            case "G":
                self._move(row, count - 1)
            case "A" | "\x1bM":
                self._move(row - count, column)
            case "B":
                self._move(row + count, column)
            case "E" | "F":
                self._move(row + count * (1 if control[2] == "E" else -1), 0)
            case "d":
                self._move(count - 1, column)
            case "H" | "f":
                self._move(count - 1, [*given, 0][1] - 1)
            case "s" | "\x1b7":
                self._saved = row, column
            case "u" | "\x1b8":
                self._move(*self._saved)
            case "K":
                rows[row] = {0: line[:column], 1: " " * (column + 1) + line[column + 1 :]}.get(
                    mode, ""
                )
            case "J" if mode == 0:
                rows[row:] = [line[:column]]
            case "J" if mode == 2:
                rows[:] = [""] * (row + 1)
            case "P":
                rows[row] = line[:column] + line[column + count :]
            case "@" | "X":
                kept = line[column + count * (control[2] == "X") :]
                rows[row] = line[:column] + (" " * count + kept if kept else "")
            case "L" | "M":
                self._scroll(row, count if control[2] == "M" else -count)
            case "S" | "T":
                self._scroll(self._top, count if control[2] == "S" else -count)
            case "r":
                self._bottom = min([*given, 0][1] or ROWS, ROWS) - 1
                self._top = min(count - 1, self._bottom)

    def _switch_screen(self, *, entering: bool) -> None:
        """A full-screen program draws on a screen of its own, which goes when it ends."""
        if entering:
            self._put("\n" * bool(self._rows[self._row]))
            self.flush()
        self._rows, self._row, self._column = [""], 0, 0
