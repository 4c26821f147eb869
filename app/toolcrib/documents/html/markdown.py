"""Light Markdown: headings, lists, quotes, code, tables and links. No emphasis, no images."""

import re
from itertools import islice, pairwise
from urllib.parse import urljoin

from toolcrib.documents.html.rewrite import KEPT_BREAK, KEPT_SPACE
from toolcrib.documents.html.tree import BLOCKS, HEADINGS, Element
from toolcrib.documents.markup import (
    INDEX_SIGNS,
    MERGED,
    covered,
    index,
    markdown_table,
    padded,
    struck,
)

TARGET = "data-toolcrib-target"
MARK = "\0"
"""Written where the element with the attribute TARGET begins. No parsed page holds it."""

_LANGUAGE = re.compile(r"(?:\blang(?:uage)?-|\bhighlight-(?:source-)?|\bbrush: *)([\w+#]+)")
_LINE_NUMBERS = re.compile(r"line-?nos?\b|linenodiv|\bgutter\b|\bline-?number\b|\blnt?\b")
_TARGET_ESCAPES = str.maketrans({" ": "%20", "(": "%28", ")": "%29", "|": "%7C"})
_KEPT = str.maketrans({KEPT_BREAK: "\n", KEPT_SPACE: " "})
_SPACE = re.compile(r"\s+")
_LABELS = {"a", "span", "time"}
_MAX_SPAN = 50


class Writer:
    def __init__(self, base_url: str) -> None:
        self._base_url = base_url

    def write(self, element: Element) -> str:
        return "\n\n".join(self._blocks(Element("div", [element])))

    def _blocks(self, element: Element) -> list[str]:
        blocks: list[str] = []
        line: list[str] = []

        def end_paragraph() -> None:
            if text := _tidy("".join(line)):
                blocks.append(text)
            line.clear()

        for before, child in pairwise(["", *element.children]):
            if isinstance(child, str):
                line.append(" " if child.isspace() else _gap(before, child) + self._inline(child))
            elif not child.is_block:
                line.append(_gap(before, child) + self._inline(child))
            else:
                end_paragraph()
                if inner := list(filter(None, self._block(child))):
                    blocks += [_marked(child, inner[0]), *inner[1:]]
        end_paragraph()
        return blocks

    def _block(self, element: Element) -> list[str]:
        match element.tag:
            case tag if tag in HEADINGS:
                text = self._line(element)
                return [text and f"{'#' * int(tag[1])} {text}"]
            case "pre":
                return [_fenced(element)]
            case "ul" | "ol" | "menu":
                return [self._list(element)]
            case "table" if rows := _data_rows(element):
                captions = [self._line(e) for e in element.elements() if e.tag == "caption"]
                return [*captions, self._table(rows)]
            case "td" if _LINE_NUMBERS.search(element.get("class")):
                return []
        blocks = self._blocks(element)
        if element.tag == "blockquote" and blocks:
            return ["\n".join(f"> {line}".rstrip() for line in "\n\n".join(blocks).split("\n"))]
        if element.tag == "a" and blocks and not re.search(r"\n|\]\(", blocks[0]):
            # A whole card is one link: its first line carries the target.
            text = blocks[0].lstrip("# ")
            blocks[0] = blocks[0].removesuffix(text) + self._link(element, text)
        return blocks

    def _list(self, element: Element) -> str:
        step = -1 if "reversed" in element.attributes else 1
        number = _number(element, "start", len(element.elements()) if step < 0 else 1)
        items: list[str] = []
        indent = ""
        for child in element.children:
            if not (text := "\n".join(self._blocks(Element("div", [child])))):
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
                columns = range(x, x + _span(cell, "colspan"))
                text = self._line(cell)
                for cells in grid[y : y + _span(cell, "rowspan")]:
                    cells.update(dict.fromkeys(columns, text and MERGED))
                    cells[x] = text and covered(text, is_below=True)
                grid[y][x] = _marked(cell, text)
        used = sorted({x for cells in grid for x, text in cells.items() if text})
        return markdown_table([cells.get(x, "") for x in used] for cells in grid)

    def _line(self, element: Element) -> str:
        return " ".join(self._inline(element).translate(_KEPT).split())

    def _inline(self, node: Element | str) -> str:
        if isinstance(node, str):
            return _SPACE.sub(" ", node)
        if node.tag == "br":
            return "\n"
        if node.tag in ("code", "kbd", "samp", "tt"):
            return _ticked(_SPACE.sub(" ", _verbatim(node)))
        pairs = pairwise(["", *node.children])
        text = "".join([_gap(before, child) + self._inline(child) for before, child in pairs])
        if node.tag == "a":
            return self._link(node, text)
        if node.tag in ("del", "s", "strike"):
            return struck(text)
        if node.tag in INDEX_SIGNS:
            return index(node.tag, text)
        return f" {text} " if node.tag in BLOCKS else text

    def _link(self, element: Element, text: str) -> str:
        href, label = element.get("href").strip(), " ".join(text.split())
        if href.startswith("#"):
            # A lone sign that points into the page is a heading's permalink.
            return "" if label in ("#", "¶", "§", "🔗", "\u200b") else text
        try:
            target = urljoin(self._base_url, href)
        except ValueError:
            return text
        if not (label and href and target.startswith(("http:", "https:", "mailto:"))):
            return text
        if label.count("[") != label.count("]"):
            label = re.sub(r"[][]", r"\\\g<0>", label)
        return padded(text, f"[{label}]({target.translate(_TARGET_ESCAPES)})")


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


def _language(pre: Element) -> str:
    near = [*pre.elements()[:2], *islice(pre.lineage(), 4)]
    found = _LANGUAGE.search(" ".join(element.get("class") for element in near))
    return found[1] if found else ""


def _fenced(pre: Element) -> str:
    if not (code := _verbatim(pre).strip("\n").rstrip()):
        return ""
    fence = "`" * max(_longest_ticks(code) + 1, 3)
    return f"{fence}{_language(pre)}\n{code}\n{fence}"


def _verbatim(node: Element | str) -> str:
    if isinstance(node, str):
        return node
    if node.tag == "br":
        return "\n"
    if node.tag == "button" or (node.tag == "span" and _LINE_NUMBERS.search(node.get("class"))):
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


def _tidy(text: str) -> str:
    lines = "\n".join(" ".join(line.split()) for line in text.split("\n"))
    return re.sub(r"\n{3,}", "\n\n", lines.translate(_KEPT)).strip()
