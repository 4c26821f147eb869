"""Read the sheets of Excel's binary formats: XLS by xlrd, and XLSB by its records ([MS-XLSB]).

The libraries that read XLSB leave out hidden rows, or else errors and number formats.
"""

from collections.abc import Iterator
from io import StringIO
from struct import unpack_from

import xlrd

from toolcrib.documents.office.drawings import drawings_of
from toolcrib.documents.office.package import Package
from toolcrib.documents.office.sheets import Area, Sheet, Style, column_letters

# The types of XLSB's records. A formula's cell starts as that of its value does.
_ROW, _STRING, _FONT, _FORMAT, _STYLE, _COLUMNS = 0, 19, 43, 44, 47, 60
_SETTINGS, _SHEET, _MERGED, _LINK, _CELL_STYLES = 153, 156, 176, 494, 617
_MARGINS, _COMMENT, _COMMENT_TEXT = 479, 635, 637
_BLANK, _PACKED, _ERROR, _BOOLEAN, _FLOAT, _TEXT, _SHARED, _RICH = 1, 2, 3, 4, 5, 6, 7, 62
_FORMULAS = {8: _TEXT, 9: _FLOAT, 10: _BOOLEAN, 11: _ERROR}
# These leave out their column, which is the next.
_SHORT_CELLS = range(12, 19)


def read_xls(body: bytes) -> Iterator[Sheet]:
    book = xlrd.open_workbook(
        file_contents=body,
        formatting_info=True,
        ragged_rows=True,
        ignore_workbook_corruption=True,  # as Excel does, in what PHP's libraries write
        logfile=StringIO(),
    )
    styles = [
        Style(
            book.format_map[xf.format_key].format_str or xf.format_key,
            book.font_list[xf.font_index].struck_out,
        )
        for xf in book.xf_list
    ]
    for source in book:
        sheet = Sheet(source.name, source.visibility > 0)
        sheet.hidden_rows = {y + 1 for y, row in source.rowinfo_map.items() if row.hidden}
        sheet.hidden_columns = {x + 1 for x, column in source.colinfo_map.items() if column.hidden}
        sheet.merged = [_area(y, y2 - 1, x, x2 - 1) for y, y2, x, x2 in source.merged_cells]
        empty = []
        for y, row in enumerate(source, 1):
            for x, cell in enumerate(row, 1):
                value = cell.value
                if cell.ctype == xlrd.XL_CELL_ERROR:
                    value = xlrd.error_text_from_code[value]
                elif cell.ctype == xlrd.XL_CELL_BOOLEAN:
                    value = bool(value)
                elif cell.ctype == xlrd.XL_CELL_TEXT and not value:  # xlrd cannot tell which it is
                    empty.append(f"{column_letters(x)}{y}")
                sheet.put(y, x, value, styles[cell.xf_index])
        sheet.apply_styles(is_1904=book.datemode == 1)
        for link in source.hyperlink_list:
            area = _area(link.frowx, link.lrowx, link.fcolx, link.lcolx)
            sheet.link(area, link.url_or_path, link.textmark)
        for (y, x), note in source.cell_note_map.items():
            sheet.comment(y + 1, x + 1, note.text)
        if empty:
            cells = ", ".join(empty[:100]) + f" and {len(empty) - 100} more" * (len(empty) > 100)
            sheet.notes.append(f"[Formulas that were never calculated, or give no text: {cells}]")
        if source.number == book.nsheets - 1:
            sheet.notes.append("[Drawings, headers and footers are not read from XLS.]")
        yield sheet


def read_xlsb(package: Package) -> Iterator[Sheet]:
    main, is_1904 = package.main, False
    shared = _records(package, *package.related(main, "sharedStrings"))
    strings = [_strings(data, 1)[0] for kind, data in shared if kind == _STRING]
    styles = _styles(package)
    for kind, data in _records(package, main):
        if kind == _SETTINGS:
            is_1904 = bool(data[0] & 1)
        elif kind == _SHEET:
            link, name = _strings(data, 8, 2)
            sheet, part = Sheet(name, data[0] > 0), package.links(main)[link][1]
            links = _read_cells(sheet, _records(package, part), strings, styles)
            sheet.apply_styles(is_1904=is_1904)
            for each in links:
                area, (link, place) = _area(*unpack_from("<4I", each)), _strings(each, 16, 2)
                sheet.link(area, package.links(part)[link][1] if link else "", place)
            for kind, data in _records(package, *package.related(part, "comments")):
                if kind == _COMMENT:
                    y, _, x = unpack_from("<3I", data, 4)
                elif kind == _COMMENT_TEXT:
                    sheet.comment(y + 1, x + 1, _strings(data, 1)[0])
            sheet.notes[:0] = drawings_of(package, part)
            yield sheet


def _styles(package: Package) -> dict[int, Style]:
    codes, is_struck, styles = {}, [], dict[int, Style]()
    for kind, data in _records(package, *package.related(package.main, "styles")):
        if kind == _FORMAT:
            codes[unpack_from("<H", data)[0]] = _strings(data, 2)[0]
        elif kind == _FONT:
            is_struck.append(bool(data[2] & 8))
        elif kind == _CELL_STYLES:
            styles.clear()  # Those before are the named styles.
        elif kind == _STYLE:
            code, font = unpack_from("<2H", data, 2)
            styles[len(styles)] = Style(codes.get(code, code), is_struck[font])
    return styles


def _read_cells(
    sheet: Sheet, records: Iterator[tuple[int, bytes]], strings: list[str], styles: dict[int, Style]
) -> list[bytes]:
    """Fill the sheet. Returns the records of its links."""
    links, y, x = [], 0, 0
    for kind, data in records:
        if kind in _SHORT_CELLS:
            kind, data = kind - _SHORT_CELLS.start + _BLANK, x.to_bytes(4, "little") + data
        if _BLANK <= (kind := _FORMULAS.get(kind, kind)) <= _SHARED or kind == _RICH:
            x, style = unpack_from("<I", data)[0] + 1, int.from_bytes(data[4:7], "little")
            sheet.put(y, x, _value(kind, data[8:], strings), styles.get(style, Style()))
        elif kind == _ROW:
            y, x = unpack_from("<I", data)[0] + 1, 0
            if data[11] & 16:
                sheet.hidden_rows.add(y)
        elif kind == _COLUMNS and data[16] & 1:
            sheet.hidden_columns.update(_area(0, 0, *unpack_from("<2I", data)).columns)
        elif kind == _MERGED:
            sheet.merged.append(_area(*unpack_from("<4I", data)))
        elif kind == _LINK:
            links.append(data)
        elif kind == _MARGINS:  # of the odd, the even and the first page
            for name, text in zip(("Header", "Footer") * 3, _strings(data, 2, 6), strict=True):
                sheet.margin(name, text)
    return links


def _value(kind: int, data: bytes, strings: list[str]) -> str | float:
    if kind == _PACKED:  # 30 bits of an integer or of a float, which may count hundredths
        bits = unpack_from("<i", data)[0]
        as_float = unpack_from("<d", bytes(4) + bytes([data[0] & 252]) + data[1:4])[0]
        return float(bits >> 2 if bits & 2 else as_float) / (100 if bits & 1 else 1)
    if kind == _FLOAT:
        return float(unpack_from("<d", data)[0])
    if kind == _ERROR:
        return str(xlrd.error_text_from_code.get(data[0], "#ERROR!"))
    if kind == _BOOLEAN:
        return bool(data[0])
    if kind == _SHARED:
        return strings[int.from_bytes(data[:4], "little")]
    return "" if kind == _BLANK else _strings(data, int(kind == _RICH))[0]


def _records(package: Package, *parts: str) -> Iterator[tuple[int, bytes]]:
    """Each record's type and data. A type and a size are written seven bits to a byte."""
    for data in map(package.archive.read, parts):
        at = 0
        while at < len(data):
            header = [0, 0]
            for field in (0, 1):
                for shift in (0, 7, 14, 21):
                    header[field] |= (data[at] & 127) << shift
                    at += 1
                    if data[at - 1] < 128:
                        break
            yield header[0], data[at : at + header[1]]
            at += header[1]


def _strings(data: bytes, at: int, count: int = 1) -> list[str]:
    """Strings that follow each other, each its length and its UTF-16."""
    found = []
    for _ in range(count):
        end = at + 4 + 2 * max(unpack_from("<i", data, at)[0], 0)
        found.append(data[at + 4 : end].decode("utf-16-le", "replace"))
        at = end
    return found


def _area(top: int, bottom: int, left: int, right: int) -> Area:
    """From its first and last row and column, counted from 0."""
    return Area(range(top + 1, bottom + 2), range(left + 1, right + 2))
