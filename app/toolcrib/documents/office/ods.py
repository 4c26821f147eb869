"""Read the sheets of an ODS, which holds each cell's text as it is shown."""

from collections.abc import Iterable, Iterator
from itertools import product

from toolcrib.documents.markup import index, struck
from toolcrib.documents.office.numbers import plain, with_exact
from toolcrib.documents.office.package import Package, Xml, attribute
from toolcrib.documents.office.sheets import Area, Sheet, Style

_MAX_REPEATED_CELLS = 5_000_000
_FOLDED = ("collapse", "filter")


def read(package: Package) -> Iterator[Sheet]:
    root, count = package.xml("content.xml"), 0
    if root.find("{*}body") is None:
        raise ValueError("it has no content")
    styles = _styles(package.xml("styles.xml"), root)
    _mark_spans(root, styles)
    for table in root.iterfind("*/*/{*}table"):
        layout = styles.get(attribute(table, "style-name"), {})
        is_hidden = layout.get("display") == "false"
        sheet, column_styles = Sheet(attribute(table, "name"), is_hidden), dict[int, str]()
        for column, xs in _repeated(table.iter("{*}table-column"), "columns"):
            sheet.hidden_columns.update(xs if attribute(column, "visibility") in _FOLDED else ())
            column_styles |= dict.fromkeys(xs, attribute(column, "default-cell-style-name"))
        for row, ys in _repeated(table.iter("{*}table-row"), "rows"):
            sheet.hidden_rows.update(ys if attribute(row, "visibility") in _FOLDED else ())
            for cell, xs in _repeated(row.iterchildren("{*}*"), "columns"):
                down, right = (_count(cell, f"{way}-spanned") for way in ("rows", "columns"))
                if down * right > 1:
                    sheet.merged.append(
                        Area(range(ys[0], ys[0] + down), range(xs[0], xs[0] + right))
                    )
                if text := _text(cell):
                    if (count := count + len(ys) * len(xs)) > _MAX_REPEATED_CELLS:
                        raise MemoryError
                    own = attribute(cell, "style-name") or attribute(row, "default-cell-style-name")
                    for y, x in product(ys, xs):
                        style = styles.get(own or column_styles.get(x, ""), {})
                        sheet.put(y, x, text, Style(is_struck=_is_struck(style)))
        sheet.apply_styles()
        sheet.notes = [f"[Drawing: {_words(each)}]" for each in table.iterfind("{*}shapes/*")]
        for page in package.xml("styles.xml").iterfind("*/{*}master-page"):
            if attribute(page, "name") == layout.get("master-page-name", "Default"):
                _read_margins(sheet, page)
        yield sheet


def _read_margins(sheet: Sheet, page: Xml) -> None:
    for field in page.iter("{*}sheet-name", "{*}page-number"):
        field.text = "[Sheet]" if field.tag.endswith("name") else "[Page]"
    for margin in page:
        if attribute(margin, "display") != "false":
            text = _words(margin).replace("&", "&&")
            sheet.margin("Header" if "}header" in margin.tag else "Footer", text)


def _styles(*roots: Xml) -> dict[str, dict[str, str]]:
    """The properties of each style, with those that it inherits."""
    styles: dict[str, dict[str, str]] = {}
    for style in (each for root in roots for each in root.iterfind("*/{*}style")):
        own = {k.rpartition("}")[2]: v for each in (style, *style) for k, v in each.items()}
        parent = styles.get(attribute(style, "parent-style-name"), {})
        styles[attribute(style, "name")] = parent | own
    return styles


def _is_struck(style: dict[str, str]) -> bool:
    return style.get("text-line-through-style", "none") != "none"


def _mark_spans(root: Xml, styles: dict[str, dict[str, str]]) -> None:
    """Write spaces, links and what is struck or raised into the text, from the inside out."""
    for space in root.iter("{*}s", "{*}tab", "{*}line-break"):
        space.text = " "
    for span in reversed(list(root.iterfind(".//{*}p//{*}*"))):
        text, style = "".join(span.itertext()), styles.get(attribute(span, "style-name"), {})
        if not (position := style.get("text-position", "0")).startswith("0"):
            text = index("sub" if position.startswith(("sub", "-")) else "sup", text)
        if url := attribute(span, "href"):
            text = f"[{text}]({url})"
        span.text, span[:] = struck(text) if _is_struck(style) else text, []


def _repeated(elements: Iterable[Xml], way: str) -> Iterator[tuple[Xml, range]]:
    """Each element with the rows or columns that it stands for."""
    at = 1
    for element in elements:
        yield element, range(at, at := at + min(_count(element, f"{way}-repeated"), 2**20))


def _count(element: Xml, name: str) -> int:
    return int(attribute(element, f"number-{name}") or 1)


def _text(cell: Xml) -> str:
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
    return " ".join("".join(each.itertext()) for each in element.iter("{*}p"))
