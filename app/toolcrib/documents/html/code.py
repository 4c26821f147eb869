"""Make a code block's text what a reader would copy: with its line breaks, without line numbers.

Highlighters leave both to the style sheet.
"""

import re
from collections.abc import Callable

from selectolax.lexbor import LexborHTMLParser, LexborNode

_LINE = re.compile(r"(?:^|[\s_-])line(?:\s|$)|(?:^|\s)block(?:\s|$)")
_BLOCK = re.compile(r"display\s*:\s*(?:block|flex|table-row)")
_NUMBER = re.compile(r"line[_-]?n(?:o|um)|select-none|no-?select|unselectable", re.IGNORECASE)
_UNSELECTABLE = re.compile(r"user-select\s*:\s*none")
_DIGITS = re.compile(r"\s*[0-9][0-9\s]*[.:|]?\s*")


def spell_out(page: LexborHTMLParser) -> None:
    if not page.css_first("pre"):
        return
    sheets = "".join(style.text() for style in page.css("style"))
    is_line, is_number = _styled(_LINE, _BLOCK, sheets), _styled(_NUMBER, _UNSELECTABLE, sheets)
    lines = []
    for node in page.css("pre :is(span, a, code)"):
        given = node.attributes
        is_apart = is_number(given) or given.get("aria-hidden") == "true"
        if is_apart and _DIGITS.fullmatch(node.text()):
            node.decompose(recursive=False)
        elif is_line(given) or "data-line" in given:
            lines.append(node)
    for line in reversed(lines):  # from the inside out, so that a line in a line ends once
        if not (_ends_its_line(line) or _starts_a_line(line.next)):
            line.insert_after("\n")


def _styled(
    name: re.Pattern[str], style: re.Pattern[str], sheets: str
) -> Callable[[dict[str, str | None]], bool]:
    """Tests attributes for a telling class, or for the style: inline, or from the page's sheets."""
    rules = (rule.rpartition("{") for rule in sheets.split("}") if style.search(rule))
    selectors = (each for selector, _, _ in rules for each in selector.split(","))
    classes = {each.strip().rpartition(".")[2] for each in selectors if "." in each}

    def has_it(given: dict[str, str | None]) -> bool:
        own = given.get("class") or ""
        is_named = name.search(own) or not classes.isdisjoint(own.split())
        return bool(is_named or style.search(given.get("style") or ""))

    return has_it


def _ends_its_line(node: LexborNode) -> bool:
    while last := node.last_child:
        node = last
    return node.tag == "br" or (node.text_content or "").endswith("\n")


def _starts_a_line(node: LexborNode | None) -> bool:
    return node is not None and (node.tag == "br" or (node.text_content or "").startswith("\n"))
