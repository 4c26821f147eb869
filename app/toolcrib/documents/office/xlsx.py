"""Read the sheets of an XLSX, a row at a time.

calamine and anydoc each leave out formulas, comments, links and what is struck, and openpyxl takes
two passes, at several times the cost.
"""

import re
from collections.abc import Iterator

from toolcrib.documents.content import Selection
from toolcrib.documents.markup import as_drawn, index, struck
from toolcrib.documents.office.drawings import drawings_of
from toolcrib.documents.office.package import Package, Xml, is_on, words_of
from toolcrib.documents.office.sheets import Area, Sheet, Style, column_letters, column_number

_TRUE = ("1", "true")
# Text, and the names of sheets and of a table's columns, are matched so that they stay as they are.
_NAME = r""""[^"]*"|'[^']*'|\[[^]]*\]|\w+:\w+!"""
_COLUMN, _ROW = r"\$?[A-Z]{1,3}", r"\$?[0-9]+"
_CELLS = f"{_COLUMN}{_ROW}|{_COLUMN}:{_COLUMN}|{_ROW}:{_ROW}"
_REFERENCE = re.compile(rf"{_NAME}|(?<![\w.$])({_CELLS})(?![\w(!])")
_LINK = re.compile(r'HYPERLINK\("([^"]+)"[,)]')
_ESCAPE = re.compile("_x([0-9A-F]{4})_")


def read(package: Package, selection: Selection) -> Iterator[Sheet]:
    book = _Workbook(package)
    for entry in package.xml(package.main).iterfind("*/{*}sheet"):
        sheet = Sheet(entry.get("name", ""), entry.get("state", "visible") != "visible")
        if selection.has_sheet(sheet.name) and (part := package.target(package.main, entry)):
            root = book.read_cells(sheet, part, Area.parse(selection.range).rows)
            _read_layout(sheet, root)
            _read_attachments(sheet, root, package, part)
        yield sheet


class _Workbook:
    def __init__(self, package: Package) -> None:
        self._package = package
        root, styles = package.xml(package.main), package.first(package.main, "styles")
        settings = {k: v for e in root.iter("{*}workbookPr", "{*}calcPr") for k, v in e.items()}
        self._is_1904 = settings.get("date1904") in _TRUE
        # A script that writes formulas cannot calculate them. It stores 0, and asks for this.
        self._is_stale = settings.get("fullCalcOnLoad") in _TRUE
        self._strings = []
        for part in package.related(package.main, "sharedStrings"):
            for _, item in package.stream(part, "si"):
                self._strings.append(_text(item))
                item.clear()
        codes = {e.get("numFmtId"): e.get("formatCode") for e in styles.iterfind("*/{*}numFmt")}
        fonts = {
            str(n): (is_on(font.find("{*}strike")), _name(font.find("{*}name")))
            for n, font in enumerate(styles.iterfind("{*}fonts/{*}font"))
        }
        uses = {str(n): xf for n, xf in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))}
        ids = {style: xf.get("numFmtId", "0") for style, xf in uses.items()}
        self._styles = {
            n: Style(codes.get(ids[n]) or int(ids[n]), *fonts.get(xf.get("fontId"), ()))
            for n, xf in uses.items()
        }

    def read_cells(self, sheet: Sheet, part: str, wanted: range) -> Xml:
        """Fill the sheet's rows. Returns the root of its XML, with the rows emptied."""
        y = 0
        self._shared: dict[str, tuple[str, Area]] = {}
        self._arrays: list[tuple[str, Area]] = []
        parser = self._package.stream(part, "row")
        for _, row in parser:
            y, x = int(row.get("r", y + 1)), 0
            self._note_formulas(row, y)
            if row.get("hidden") in _TRUE or row.get("ht") == "0":
                sheet.hidden_rows.add(y)
            for cell in row.iterchildren("{*}c") if y in wanted else ():
                x = column_number(cell.get("r", "").rstrip("0123456789")) or x + 1
                style = self._styles.get(cell.get("s", "0")) or Style()
                sheet.put(y, x, self._value(cell, y, x), style)
            row.clear()
        sheet.apply_styles(is_1904=self._is_1904)
        return parser.root

    def _note_formulas(self, row: Xml, y: int) -> None:
        """Keep those that a row's cells define for other cells too."""
        self._arrays = [(text, area) for text, area in self._arrays if y in area.rows]
        for formula in row.iter("{*}f"):
            if formula.get("t") == "array":
                self._arrays.append((formula.text, Area.parse(formula.get("ref"))))
            elif formula.get("ref") and formula.get("si"):
                self._shared[formula.get("si")] = formula.text, Area.parse(formula.get("ref"))

    def _value(self, cell: Xml, y: int, x: int) -> str | float:
        kind, value, formula = cell.get("t", "n"), "", None
        for child in cell:
            if child.tag.endswith("v"):
                value = child.text or ""
            elif child.tag.endswith("f"):
                formula = child
            elif child.tag.endswith("is"):
                value = _text(child)
        is_stale = value in ("", "0") if self._is_stale else not value and kind != "str"
        for text, area in self._arrays if is_stale else ():
            if y in area.rows and x in area.columns:
                return f"{{={text}}}"
        if is_stale and formula is not None:
            if formula.text or formula.get("si") not in self._shared:
                return f"={formula.text or ''}"
            text, area = self._shared[formula.get("si")]
            return f"={_moved(text, y - area.rows.start, x - area.columns.start)}"
        if kind == "e" and cell.get("vm"):  # The error is for programs that cannot show it.
            return "[Image, or other rich value]"
        if value and kind == "s":
            value = self._strings[int(value)]
        if formula is not None and (link := _LINK.match(formula.text or "")):
            return f"[{value}]({link[1]})"
        if value and kind == "b":
            return value in _TRUE
        return float(value) if kind == "n" and value.strip() else value


def _text(item: Xml) -> str:
    """A string, whose runs may each be struck or raised. Phonetic guides are left out."""
    pieces = [each.text or "" for each in item.iterchildren("{*}t")]
    for run in item.iterchildren("{*}r"):
        text = as_drawn(_name(run.find("*/{*}rFont")), run.findtext("{*}t") or "")
        for align in run.iterfind("*/{*}vertAlign"):
            text = index(align.get("val")[:3], text) if align.get("val") != "baseline" else text
        pieces.append(struck(text) if is_on(run.find("*/{*}strike")) else text)
    return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), "".join(pieces))


def _name(font: Xml | None) -> str | None:
    return None if font is None else font.get("val")


def _moved(formula: str, down: int, right: int) -> str:
    """A formula as it is when copied so many cells down and to the right."""

    def move(found: re.Match[str]) -> str:
        if (at := found[0]).startswith("$"):
            return at
        return str(int(at) + down) if at.isdigit() else column_letters(column_number(at) + right)

    return _REFERENCE.sub(
        lambda found: re.sub(f"{_COLUMN}|{_ROW}", move, found[1]) if found[1] else found[0], formula
    )


def _read_layout(sheet: Sheet, root: Xml) -> None:
    sheet.merged = [Area.parse(each.get("ref")) for each in root.iterfind("*/{*}mergeCell")]
    for group in root.iterfind("{*}cols/{*}col"):
        if group.get("hidden") in _TRUE or group.get("width") == "0":
            sheet.hidden_columns.update(range(int(group.get("min")), int(group.get("max")) + 1))


def _read_attachments(sheet: Sheet, root: Xml, package: Package, part: str) -> None:
    """Links, comments and tick boxes go into their cells, and drawings under the table."""
    for link in root.iterfind("*/{*}hyperlink"):
        sheet.link(Area.parse(link.get("ref")), package.target(part, link), link.get("location"))
    for comment in package.first(part, "comments").iterfind("*/{*}comment"):
        (y, *_), (x, *_) = Area.parse(comment.get("ref").partition(":")[0])
        sheet.comment(y, x, words_of(comment))
    sheet.notes = drawings_of(package, part)
    for margin in root.iterfind("{*}headerFooter/*"):
        sheet.margin(margin.tag[-len("Header") :], margin.text or "")
    for control in root.iterfind(".//{*}control"):
        state = package.xml(package.target(part, control))
        if state.get("objectType") in ("CheckBox", "Radio"):
            x, y = (int(control.findtext(f".//{{*}}{way}", "0")) + 1 for way in ("col", "row"))
            tick = "[x]" if state.get("checked") == "Checked" else "[ ]"
            sheet.rows[y][x] = f"{tick} {sheet.rows[y].get(x, '')}"
