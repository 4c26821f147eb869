"""Numbers as a cell's format shows them, with no digit lost."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from html import escape

import anydoc

from toolcrib.documents.office.blocks import rows_of
from toolcrib.documents.office.package import zipped

Number = tuple[str, str | int]
"""A value as the file spells it, and its format: a code, or the id of a built-in one."""

_BATCH = 2000
_WHOLE_DATE = "yyyy-mm-dd hh:mm:ss"
_BUILT_IN_DATES = {*range(14, 23), *range(27, 37), 45, 47, *range(50, 59)}
_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^]]*\]|General', re.IGNORECASE)
# The built-in currency formats, which Excel spells out in a file, and scripts do not.
_DOLLARS = dict.fromkeys([5, 6, 42], "$#,##0;($#,##0)") | dict.fromkeys(
    [7, 8, 44], "$#,##0.00;($#,##0.00)"
)
_UNQUOTED = re.compile(rf"{_LITERALS.pattern}|\[.*?\]|E[+-]|((?:[a-z]|[^ -~])+)", re.IGNORECASE)
_XMLNS = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
_LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def plain(value: float) -> str:
    """Excel shows 15 digits, which hides the noise in 0.1 + 0.2."""
    return f"{value:.0f}" if value.is_integer() and abs(value) < 1e16 else f"{value:.15g}"


def with_exact(shown: str, value: float) -> str:
    """What a cell shows, and also its value where the format rounds, scales or hides that."""
    with suppress(ValueError):
        number = float(re.sub(r"[^\d.]", "", shown).rstrip(".")) / 100 ** shown.count("%")
        has_sign = value >= 0 or re.search("[-−(]", shown)
        if has_sign and math.isclose(number, abs(value), rel_tol=1e-14):
            return shown
    return shown if shown == plain(value) else f"{shown} (exactly {plain(value)})".lstrip()


def formatted(numbers: Sequence[Number], is_1904: bool) -> list[str]:
    """Dates and times come as ISO 8601, whole, whatever part of them their format shows."""
    texts = {number: number[0] for number in numbers}
    codes = {code: _for_anydoc(code) for _, code in texts}
    pending: list[tuple[Number, float]] = []
    for number in texts:
        with suppress(ValueError):  # A chart keeps "#N/A" among its numbers.
            texts[number] = plain(value := float(number[0]))
            pending += [(number, value)] if number[1] not in (0, "General") else []
    for start in range(0, len(pending), _BATCH):
        batch = pending[start : start + _BATCH]
        shown = _shown([(value, codes[number[1]]) for number, value in batch], is_1904)
        for (number, value), text in zip(batch, shown, strict=True):
            texts[number] = _whole_time(text, value) or with_exact(text, value)
    return [texts[number] for number in numbers]


def _whole_time(text: str, days: float) -> str:
    """A date as it is, and a time with the fraction of a second that anydoc rounds. Else empty."""
    if re.match(r"\d{4}-\d\d-\d\d", text):
        return text
    if not re.fullmatch(r"-?\d+:\d\d:\d\d", text):
        return ""
    minutes, seconds = divmod(round(abs(days) * 86400, 3), 60)
    clock = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".rstrip("0")
    return "-" * (days < 0) + clock if seconds % 1 else text


def _for_anydoc(code: str | int) -> str | int:
    """The format with a date in full, and with quotes around a unit, as in `0.0°C`."""
    if isinstance(code, int):
        return _WHOLE_DATE if code in _BUILT_IN_DATES else _DOLLARS.get(code, code)
    if "[" in (bare := _LITERALS.sub("", code)):  # a duration
        return code
    # Beside digits, a date's letters are more often a unit, as in `0.00 USD`.
    if re.search(r"(?i)yy|[hm]:|s\.0" if re.search("[0#]", bare) else "(?i)[ymdhs]", bare):
        return _WHOLE_DATE
    return _UNQUOTED.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], code)


def _shown(numbers: list[tuple[float, str | int]], is_1904: bool) -> list[str]:
    """anydoc knows Excel's formats, but only in a workbook. So it gets one, a number a row."""
    styles = {code: n for n, code in enumerate(dict.fromkeys(code for _, code in numbers))}
    ids = {code: 200 + n if isinstance(code, str) else code for code, n in styles.items()}
    own = (code for code in ids if isinstance(code, str))
    formats = "".join(f'<numFmt numFmtId="{ids[c]}" formatCode="{escape(c)}"/>' for c in own)
    uses = "".join(f'<xf numFmtId="{each}"/>' for each in ids.values())
    # The first cell keeps the row, should its format show nothing.
    row = '<row><c><v>0</v></c><c s="{}"><v>{}</v></c></row>'
    rows = "".join(row.format(styles[code] + 1, value) for value, code in numbers)
    book = {
        "xl/workbook.xml": f'<workbook {_XMLNS} xmlns:r="{_LINKS}">'
        f'<workbookPr date1904="{is_1904:d}"/><sheets><sheet r:id="s"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": "<Relationships "
        'xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
        f'<Relationship Id="s" Type="{_LINKS}/worksheet" Target="s.xml"/></Relationships>',
        "xl/styles.xml": f"<styleSheet {_XMLNS}><numFmts>{formats}</numFmts>"
        f"<cellXfs><xf/>{uses}</cellXfs></styleSheet>",
        "xl/s.xml": f"<worksheet {_XMLNS}><sheetData>{rows}</sheetData></worksheet>",
    }
    table = anydoc.to_document(zipped(book), "xlsx").blocks[0].table
    assert table
    return ["".join(cells[1:]) for cells in rows_of(table)]
