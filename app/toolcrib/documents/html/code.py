"""Make a code block's text what a reader would copy: with its line breaks, without line numbers.

Highlighters leave both to the style sheet. So do pages that keep the lines of other text.
"""

import re
from collections.abc import Callable

from selectolax.lexbor import LexborHTMLParser, LexborNode

KEPT_BREAK, KEPT_SPACE = "\x01", "\x02"
"""Stand for white space that a style keeps, until the rest has been collapsed."""

_LINE = re.compile(r"(?:^|[\s_-])line(?:\s|$)|(?:^|\s)block(?:\s|$)")
_BLOCK = re.compile(r"display\s*:\s*(?:block|flex|table-row)")
_NUMBER = re.compile(r"line[_-]?n(?:o|um)|select-none|no-?select|unselectable", re.IGNORECASE)
_UNSELECTABLE = re.compile(r"user-select\s*:\s*none")
_PRE_CLASS = re.compile(r"whitespace-pre|\bpre-(?:wrap|line)\b")
_PRE_STYLE = re.compile(r"white-space(?:-collapse)?\s*:\s*(?:pre|break-spaces)")
_INDENTED = re.compile(r"\n([ \t]*)")
_DIGITS = re.compile(r"\s*[0-9][0-9\s]*[.:|]?\s*")


def spell_out(page: LexborHTMLParser) -> None:
    sheets = "".join(style.text() for style in page.css("style"))
    _keep_line_breaks(page, sheets)
    if not page.css_first("pre"):
        return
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


def _keep_line_breaks(page: LexborHTMLParser, sheets: str) -> None:
    keeps_lines = _styled(_PRE_CLASS, _PRE_STYLE, sheets)
    named = "[class]" if "white-space" in sheets else "[class*=pre-], [class*=-pre]"
    for node in page.css(f"body :is([style*=white-space], {named}):not(pre, pre *, :has(pre))"):
        if keeps_lines(node.attributes):
            for each in list(node.traverse(include_text=True)):
                if "\n" in (text := each.text_content or ""):
                    each.replace_with(_INDENTED.sub(_kept, text))


def _kept(indented: re.Match[str]) -> str:
    return KEPT_BREAK + KEPT_SPACE * len(indented[1].expandtabs(4))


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
