"""A workbook as one Markdown table for each sheet, with its row numbers and column letters."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, Self

from toolcrib.core.errors import ToolError
from toolcrib.documents.content import Selection
from toolcrib.documents.markup import as_drawn, covered, markdown_table, struck
from toolcrib.documents.office.numbers import Number, formatted, plain

_CORNER = r"\$?([A-Z]{0,3})\$?([0-9]{0,7})"
# In a header, & starts a font, a colour, a size, or one letter for a style, a place or a field.
_MARGIN_CODE = re.compile(r'&("[^"]*"|K[\w+-]{6}|[0-9]+|.)')
_MARGIN_TEXT = {"&": "&", "L": " ", "C": " ", "R": " ", "P": "[Page]", "N": "[Pages]"}
_MARGIN_TEXT |= {"D": "[Date]", "T": "[Time]", "A": "[Sheet]", "F": "[File]", "G": "[Image]"}


class Area(NamedTuple):
    """Rows and columns, from 1."""

    rows: range
    columns: range

    @classmethod
    def parse(cls, text: str) -> Self:
        """From `B2:D9`, `B2`, `B:D` or `2:9`. No text is the whole sheet."""
        cells = text.rpartition("!")[2].strip().upper()
        if not (found := re.fullmatch(f"{_CORNER}(?::{_CORNER})?", cells)):
            raise ToolError("INVALID_ARGUMENTS", "range: give cells as in B2:D9, B:D or 2:9.")
        left, top, right, bottom = found.groups() if ":" in cells else found.groups()[:2] * 2
        ys = int(top or 1), int(bottom or 2**20)
        xs = column_number(left or "A"), column_number(right or "XFD")
        return cls(range(min(ys), max(ys) + 1), range(min(xs), max(xs) + 1))


class Style(NamedTuple):
    number_format: str | int = 0
    is_struck: bool = False
    font: str | None = None


@dataclass
class Sheet:
    name: str
    is_hidden: bool = False
    rows: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    """The text of each cell that has any, by row and column."""
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    merged: list[Area] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What is in no cell, such as text boxes and charts."""
    _numbers: dict[tuple[int, int], Number] = field(default_factory=dict)
    _struck: list[tuple[int, int]] = field(default_factory=list)

    def put(self, y: int, x: int, value: str | float, style: Style) -> None:
        """Set a cell. Its style takes effect in `apply_styles`, for all cells at once."""
        if isinstance(value, bool):
            value = str(value).upper()
        elif not isinstance(value, str):
            if style.number_format:
                self._numbers[y, x] = repr(value), style.number_format
            value = plain(float(value))
        elif len(value) == 1:  # A longer text is a formula, an error, or runs with their own fonts.
            value = as_drawn(style.font, value)
        if value:
            self.rows[y][x] = value
            if style.is_struck:
                self._struck.append((y, x))

    def apply_styles(self, *, is_1904: bool = False) -> None:
        texts = formatted(list(self._numbers.values()), is_1904)
        for (y, x), text in zip(self._numbers, texts, strict=True):
            self.rows[y][x] = text
        for y, x in self._struck:
            self.rows[y][x] = struck(self.rows[y][x].replace("~~", ""))

    def link(self, area: Area, url: str | None, place: str | None) -> None:
        """Link the area's first cell, and the others that have text."""
        self.rows[area.rows.start].setdefault(area.columns.start, "")
        for y in filter(self.rows.__contains__, area.rows):
            for x in filter(area.columns.__contains__, self.rows[y]):
                self.rows[y][x] = f"[{self.rows[y][x]}]({'#'.join(filter(None, [url, place]))})"

    def margin(self, kind: str, text: str) -> None:
        """Add a `Header` or `Footer` of the printed pages."""
        pieces = _MARGIN_CODE.sub(lambda code: _MARGIN_TEXT.get(code[1], ""), text).split()
        if pieces and (note := f"[{kind}] {' '.join(pieces)}") not in self.notes:
            self.notes.append(note)

    def comment(self, y: int, x: int, text: str) -> None:
        self.rows[y][x] = f"{self.rows[y].get(x, '')} [Comment: {text}]"


def write(sheets: Iterable[Sheet], selection: Selection) -> str:
    Selection(selection.page).check()
    area, names, parts = Area.parse(selection.range), [], []
    for sheet in sheets:
        names.append(sheet.name)
        if selection.has_sheet(sheet.name):
            table = markdown_table(_rows(sheet, area))
            content = list(filter(None, [table, *sheet.notes])) or [
                "(empty range)" if selection.range else "(empty)"
            ]
            parts += [f"## {_marked(sheet.name, sheet.is_hidden)}", *map(str.strip, content)]
    if not parts:
        raise ToolError("INVALID_ARGUMENTS", f"sheet: the sheets are {', '.join(names)[:2000]}.")
    if len(names) > 1 and sum(map(len, parts)) > 20_000:
        parts.insert(0, f"[Sheets: {', '.join(names)}]")  # The first page may end in the first.
    return "\n\n".join(parts)


def _rows(sheet: Sheet, area: Area) -> Iterator[list[str]]:
    rows = {y: cells for y, cells in sorted(sheet.rows.items()) if y in area.rows}
    rows = {y: cells for y, cells in rows.items() if any(x in area.columns for x in cells)}
    columns = sorted({x for cells in rows.values() for x in cells if x in area.columns})
    for ys, xs in sheet.merged:
        origin = sheet.rows.get(ys.start, {}).get(xs.start, "")
        inside = [x for x in columns if x in xs]
        for y in filter(rows.__contains__, ys):
            for x in inside:
                if (y, x) != (ys.start, xs.start):
                    rows[y][x] = covered(origin, is_below=y > ys.start and x == xs.start)
    yield ["", *(_marked(column_letters(x), x in sheet.hidden_columns) for x in columns)]
    for y, cells in rows.items():
        yield [_marked(str(y), y in sheet.hidden_rows), *(cells.get(x, "") for x in columns)]


def _marked(name: str, is_hidden: bool) -> str:
    return f"{name} (hidden)" if is_hidden else name


@cache
def column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**n for n, letter in enumerate(reversed(letters)))


def column_letters(number: int) -> str:
    return column_letters((number - 1) // 26) + chr(65 + (number - 1) % 26) if number > 0 else ""
