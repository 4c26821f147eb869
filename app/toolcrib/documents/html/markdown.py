"""Light Markdown: headings, lists, quotes, code, tables and links. No emphasis, no images.

Each element becomes a string, a block with blank lines around it. White space is collapsed last.
"""

import re
from itertools import islice, pairwise
from urllib.parse import urljoin

from toolcrib.documents import markup
from toolcrib.documents.html.rewrite import KEPT_BREAK, KEPT_SPACE, LINE_NUMBERS
from toolcrib.documents.html.tree import BLOCKS, HEADINGS, Element
from toolcrib.documents.markup import INDEX_SIGNS, MERGED, index, padded

TARGET = "data-toolcrib-target"
MARK = "\0"
"""Written where the element with the attribute TARGET begins. No parsed page holds it."""

_LANGUAGE = re.compile(r"(?:\blang(?:uage)?-|\bhighlight-(?:source-)?|\bbrush: *)([\w+#]+)")
_TARGET_ESCAPES = str.maketrans({" ": "%20", "(": "%28", ")": "%29", "|": "%7C"})
_SPACE = re.compile(r"\s+")
_LABELS = {"a", "span", "time"}
_MAX_SPAN = 50


class Writer:
    def __init__(self, base_url: str) -> None:
        self._base_url = base_url

    def write(self, element: Element) -> str:
        return _tidy(self._write(element))

    def _write(self, node: Element | str, *, is_flat: bool = False) -> str:
        """`is_flat` holds in a heading or a cell, where a block is only its words."""
        if isinstance(node, str):
            return _SPACE.sub(" ", node)
        if node.tag == "br":
            return "\n"
        if node.tag in ("code", "kbd", "samp", "tt") and not any(map(_is_pre, node.walk())):
            return _ticked(_SPACE.sub(" ", _verbatim(node)))
        if node.tag in BLOCKS and not is_flat:
            text = self._block(node).strip()
            return f"\n\n{_marked(node, text)}\n\n"
        text = self._content(node, is_flat=is_flat)
        if node.tag == "a":
            return self._link(node, text)
        if node.tag in ("del", "s", "strike"):
            return "\n".join(map(markup.struck, text.split("\n")))
        if node.tag in INDEX_SIGNS:
            return index(node.tag, text)
        return f" {text} " if node.tag in BLOCKS else text

    def _content(self, element: Element, *, is_flat: bool = False) -> str:
        pairs = pairwise(["", *element.children])
        return "".join([_gap(a, b) + self._write(b, is_flat=is_flat) for a, b in pairs])

    def _line(self, element: Element) -> str:
        return " ".join(_tidy(self._content(element, is_flat=True)).split())

    def _block(self, element: Element) -> str:
        match element.tag:
            case tag if tag in HEADINGS:
                return (text := self._line(element)) and f"{'#' * int(tag[1])} {text}"
            case "pre":
                return _kept(_fenced(element))
            case "ul" | "ol" | "menu":
                return _kept(self._list(element))
            case "blockquote" if text := _tidy(self._content(element)):
                return _kept("\n".join(f"> {line}".rstrip() for line in text.split("\n")))
            case "table" if rows := _data_rows(element):
                captions = [self._line(e) for e in element.elements() if e.tag == "caption"]
                return "\n\n".join([*captions, _kept(self._table(rows))])
            case "td" if LINE_NUMBERS.search(element.get("class")):
                return ""
        return self._content(element)

    def _list(self, element: Element) -> str:
        step = -1 if "reversed" in element.attributes else 1
        number = _number(element, "start", len(element.elements()) if step < 0 else 1)
        items, indent = list[str](), ""
        for child in element.children:
            if not (text := _tidy(self._write(child), between="\n")):
                continue
            if items and isinstance(child, Element) and child.tag in ("ul", "ol"):
                marker = indent  # A sublist that was written beside its item, not in it.
            else:
                number = number if isinstance(child, str) else _number(child, "value", number)
                marker = f"{number}. " if element.tag == "ol" else "- "
                number += step
            indent = " " * len(marker)
            items.append(marker + re.sub(r"\n(?=.)", f"\n{indent}", text))
        return "\n".join(items)

    def _table(self, rows: list[list[Element]]) -> str:
        grid: list[dict[int, str]] = [{} for _ in rows]
        for y, row in enumerate(rows):
            x = 0
            for cell in row:
                while x in grid[y]:
                    x += 1
                columns, text = range(x, x + _span(cell, "colspan")), self._line(cell)
                for cells in grid[y : y + _span(cell, "rowspan")]:
                    cells.update(dict.fromkeys(columns, text and MERGED))
                    cells[x] = text and markup.covered(text, is_below=True)
                grid[y][x] = _marked(cell, text)
        used = sorted({x for cells in grid for x, text in cells.items() if text})
        return markup.markdown_table([cells.get(x, "") for x in used] for cells in grid)

    def _link(self, element: Element, text: str) -> str:
        href = element.get("href").strip()
        if href.startswith("#"):
            # A lone sign that points into the page is a heading's permalink.
            return "" if text.strip() in ("#", "¶", "§", "🔗", "\u200b") else text
        try:
            target = urljoin(self._base_url, href).translate(_TARGET_ESCAPES)
        except ValueError:
            return text
        # Of a whole card that is one link, the first block carries the target.
        first = text.strip().partition("\n\n")[0]
        words = first.lstrip("# ") if "\n\n" in text else first
        is_plain = KEPT_BREAK not in words and "](" not in words
        if not (words and is_plain and href and target.startswith(("http:", "https:", "mailto:"))):
            return text
        label = " ".join(words.split())
        if label.count("[") != label.count("]"):
            label = re.sub(r"[][]", r"\\\g<0>", label)
        return text.replace(words, f"[{label}]({target})", 1)


def _gap(before: Element | str, after: Element | str) -> str:
    """A space between what only a style keeps apart: two labels, or an index and a number."""
    if isinstance(before, str):
        return ""
    if before.tag in INDEX_SIGNS:
        is_index = not isinstance(after, str) and after.tag in INDEX_SIGNS
        following = after if isinstance(after, str) else after.text()
        return " " if following[:1].isdigit() and not is_index else ""
    if isinstance(after, str) or {before.tag, after.tag} - _LABELS:
        return ""
    left, right = before.text(), after.text()
    # One letter is a drop cap, and lower case may go on with a word.
    is_new = right[:1].isupper() or right[:1].isdigit() or after.tag == "a"
    return " " if is_new and len(left) > 1 and left[-1].isalnum() else ""


def _marked(element: Element, text: str) -> str:
    return MARK + text if text and TARGET in element.attributes else text


def _number(element: Element, name: str, default: int) -> int:
    value = element.get(name)
    return int(value) if re.fullmatch("-?[0-9]{1,9}", value) else default


def _data_rows(table: Element) -> list[list[Element]]:
    """The cells of each row, or nothing for a table that only lays out the page."""
    inside = list(table.walk())[1:]
    if table.get("role") == "presentation" or any(e.tag in ("table", "pre") for e in inside):
        return []
    rows = [row.elements() for row in inside if row.tag == "tr"]
    longest = max((cell.size for row in rows for cell in row), default=0)
    is_grid = len(rows) > 1 and max(map(len, rows)) > 1
    return rows if is_grid and (longest < 500 or any(e.tag == "th" for e in inside)) else []


def _span(cell: Element, name: str) -> int:
    return min(max(_number(cell, name, 1), 1), _MAX_SPAN)


def _is_pre(element: Element) -> bool:
    return element.tag == "pre"


def _fenced(pre: Element) -> str:
    if not (code := _verbatim(pre).strip("\n").rstrip()):
        return ""
    near = [*pre.elements()[:2], *islice(pre.lineage(), 4)]
    language = _LANGUAGE.search(" ".join(element.get("class") for element in near))
    fence = "`" * max(_longest_ticks(code) + 1, 3)
    return f"{fence}{language[1] if language else ''}\n{code}\n{fence}"


def _verbatim(node: Element | str) -> str:
    if isinstance(node, str):
        return node
    if node.tag == "br":
        return "\n"
    if node.tag == "button":
        return ""
    text = "".join([_verbatim(child) for child in node.children])
    if node.tag in INDEX_SIGNS:
        return index(node.tag, text)
    return f"{text}\n" if node.tag in BLOCKS and not text.endswith("\n") else text


def _ticked(text: str) -> str:
    if not (code := text.strip()):
        return text
    ticks = "`" * (_longest_ticks(code) + 1)
    return padded(text, f"{ticks} {code} {ticks}" if "`" in code else f"`{code}`")


def _longest_ticks(code: str) -> int:
    return max(map(len, re.findall("`+", code)), default=0)


def _kept(text: str) -> str:
    return text.replace("\n", KEPT_BREAK).replace(" ", KEPT_SPACE)


def _tidy(text: str, between: str = "\n\n") -> str:
    """Collapse the white space that is not kept, with `between` between blocks."""
    lines = re.sub(" ?\n ?", "\n", re.sub(" {2,}", " ", text))
    blocks = re.sub(r"\n{2,}", between, lines)
    return blocks.replace(KEPT_BREAK, "\n").replace(KEPT_SPACE, " ").strip()
