"""A workbook as one Markdown table for each sheet, with the values that were last calculated."""

import posixpath
import re
from collections.abc import Iterator
from io import BytesIO
from zipfile import ZipFile

from lxml import etree
from python_calamine import CalamineWorkbook, PasswordError, SheetVisibleEnum

from toolcrib.core.errors import ToolError
from toolcrib.documents.office.container import LOCKED
from toolcrib.documents.tables import markdown_table

# A cell with an error, or a formula with no value after it.
_MAY_LACK_VALUES = re.compile(rb't="e"|f>\s*<(?:\w+:)?(?:v\s*/>|v></|/(?:\w+:)?c>)|f></')
_CELL_NAME = re.compile(r"([A-Z]{1,3})([0-9]+)")


def read(body: bytes, archive: ZipFile | None = None) -> str:
    try:
        book = CalamineWorkbook.from_filelike(BytesIO(body))
    except PasswordError:
        raise ToolError("UNREADABLE", LOCKED) from None
    parts = _sheet_parts(archive) if archive else {}
    sections = []
    for about in book.sheets_metadata:
        sheet = book.get_sheet_by_name(about.name)
        top, left = sheet.start or (0, 0)
        rows = {
            y: [""] * left + list(map(_text, row)) for y, row in enumerate(sheet.to_python(), top)
        }
        if archive and about.name in parts:
            for y, x, text in _valueless_cells(archive.read(parts[about.name])):
                row = rows.setdefault(y, [])
                row += [""] * (x + 1 - len(row))
                row[x] = text
        hidden = "" if about.visible == SheetVisibleEnum.Visible else " (hidden)"
        table = markdown_table(rows[y] for y in sorted(rows))
        sections.append(f"## {about.name}{hidden}\n\n{table or '(empty)'}")
    return "\n\n".join(sections)


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        # Excel shows 15 digits, which hides the noise in 0.1 + 0.2.
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e16 else f"{value:.15g}"
    return str(value)


def _sheet_parts(archive: ZipFile) -> dict[str, str]:
    """Where each sheet of an XLSX lies in the archive, by the sheet's name."""
    names = set(archive.namelist())
    if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= names:
        return {}
    links = etree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    paths = {link.get("Id"): posixpath.join("/xl", link.get("Target", ""))[1:] for link in links}
    return {
        sheet.get("name"): paths[link]
        for sheet in etree.fromstring(archive.read("xl/workbook.xml")).iter("{*}sheet")
        for key, link in sheet.items()
        if key.endswith("}id") and paths.get(link) in names
    }


def _valueless_cells(xml: bytes) -> Iterator[tuple[int, int, str]]:
    """The row, column and text of errors, and of formulas that were never calculated.

    calamine gives both as empty cells. Files that a script wrote have such formulas.
    """
    if not _MAY_LACK_VALUES.search(xml):
        return
    for _, row in etree.iterparse(BytesIO(xml), tag="{*}row"):
        for cell in row:
            value, formula = cell.findtext("{*}v"), cell.findtext("{*}f")
            if cell.get("t") == "e" and value:
                text = value
            elif formula and not value and cell.get("t") != "str":
                text = f"={formula}"
            else:
                continue
            if name := _CELL_NAME.fullmatch(cell.get("r", "")):
                column = sum((ord(c) - 64) * 26**n for n, c in enumerate(reversed(name[1])))
                yield int(name[2]) - 1, column - 1, text
        row.clear()
