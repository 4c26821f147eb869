"""Read the sheets of an ODS, an XLS or an XLSB."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from io import BytesIO
from itertools import product
from typing import Any

import anydoc
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from toolcrib.documents.markup import markdown_table
from toolcrib.documents.office import blocks
from toolcrib.documents.office.numbers import plain, with_exact
from toolcrib.documents.office.package import Package, Xml, attribute
from toolcrib.documents.office.sheets import Area, Sheet

_MAX_REPEATED_CELLS = 5_000_000
_FOLDED = ("collapse", "filter")
_UNREAD = "[Comments, links and drawings are not read from XLS or XLSB.]"


def read_binary(body: bytes) -> Iterator[Sheet]:
    """calamine has the values and their addresses, and anydoc has what the cells show."""
    book = CalamineWorkbook.from_filelike(BytesIO(body))
    visible = [e.name for e in book.sheets_metadata if e.visible == SheetVisibleEnum.Visible]
    tables, name = {}, "".join(visible[:1])
    for block in anydoc.to_document(body).blocks:
        if block.table:
            tables[name] = blocks.rows_of(block.table)
        else:
            name = blocks.write([block]).removeprefix("## ")
    for name in book.sheet_names:
        source, sheet = book.get_sheet_by_name(name), Sheet(name, name not in visible)
        top, left = source.start or (0, 0)
        values, table = _cells(source.to_python()), tables.get(" ".join(name.split()), [])
        shown = {at: str(text) for at, text in _cells(table).items()}
        # anydoc leaves out hidden rows and columns, and then its cells are not calamine's.
        if table and not all(_is_same(shown.get(at), value) for at, value in values.items()):
            sheet.notes = ["As shown, without hidden rows and columns:", markdown_table(table)]
            shown = {}
        for y, x in shown.keys() | values.keys():
            sheet.rows[top + y + 1][left + x + 1] = _text(shown.get((y, x), ""), values.get((y, x)))
        sheet.notes += [_UNREAD] if name == book.sheet_names[-1] else []
        yield sheet


def _cells(rows: list[list[Any]]) -> dict[tuple[int, int], Any]:
    cells = (((y, x), value) for y, row in enumerate(rows) for x, value in enumerate(row))
    return {at: value for at, value in cells if str(value).strip()}


def _is_same(shown: str | None, value: object) -> bool:
    return shown is not None and (not isinstance(value, str) or value.split()[0] in shown)


def _text(shown: str, value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return with_exact(shown, float(value)) if shown else plain(float(value))
    return shown if value is None or (shown and isinstance(value, timedelta)) else str(value)


def read_ods(package: Package) -> Iterator[Sheet]:
    root, count = package.xml("content.xml"), 0
    if root.find("{*}body") is None:
        raise ValueError("it has no content")
    properties = root.iterfind("*/{*}style/{*}table-properties")
    hidden = {
        attribute(e.getparent(), "name") for e in properties if "false" in attribute(e, "display")
    }
    for table in root.iterfind("*/*/{*}table"):
        sheet = Sheet(attribute(table, "name"), attribute(table, "style-name") in hidden)
        for column, xs in _repeated(table.iter("{*}table-column"), "columns"):
            sheet.hidden_columns.update(xs if attribute(column, "visibility") in _FOLDED else ())
        for row, ys in _repeated(table.iter("{*}table-row"), "rows"):
            sheet.hidden_rows.update(ys if attribute(row, "visibility") in _FOLDED else ())
            for cell, xs in _repeated(row.iterchildren("{*}*"), "columns"):
                down, right = (_count(cell, f"{way}-spanned") for way in ("rows", "columns"))
                if down * right > 1:
                    sheet.merged.append(
                        Area(range(ys[0], ys[0] + down), range(xs[0], xs[0] + right))
                    )
                if text := _ods_text(cell):
                    if (count := count + len(ys) * len(xs)) > _MAX_REPEATED_CELLS:
                        raise MemoryError
                    for y, x in product(ys, xs):
                        sheet.rows[y][x] = text
        sheet.notes = [f"[Drawing: {_words(each)}]" for each in table.iterfind("{*}shapes/*")]
        yield sheet


def _repeated(elements: Iterable[Xml], way: str) -> Iterator[tuple[Xml, range]]:
    """Each element with the rows or columns that it stands for."""
    at = 1
    for element in elements:
        yield element, range(at, at := at + min(_count(element, f"{way}-repeated"), 2**20))


def _count(element: Xml, name: str) -> int:
    return int(attribute(element, f"number-{name}") or 1)


def _ods_text(cell: Xml) -> str:
    text = " ".join(map(_words, cell.iterchildren("{*}p")))
    if value := attribute(cell, "value"):
        text = with_exact(text, float(value)) if text else plain(float(value))
    text = attribute(cell, "date-value") or text or attribute(cell, "string-value")
    text = text or attribute(cell, "formula").removeprefix("of:")
    for child in cell.iterchildren("{*}annotation", "{*}frame", "{*}custom-shape"):
        kind = "Comment" if child.tag.endswith("annotation") else "Drawing"
        text += f" [{kind}: {_words(child)}]"
    return text


def _words(element: Xml) -> str:
    """The text of all paragraphs in an element, with the addresses of their links."""
    for space in element.iter("{*}s", "{*}tab", "{*}line-break"):
        space.text = " "
    for link in element.iter("{*}a"):
        link.text, link.tail = (
            f"[{link.text or ''}",
            f"]({attribute(link, 'href')}){link.tail or ''}",
        )
    return " ".join("".join(each.itertext()) for each in element.iter("{*}p"))
