"""Write into a page's text what only its markup or styles say: formulas, icons and line breaks."""

import re
from collections.abc import Callable
from itertools import islice

from selectolax.lexbor import LexborHTMLParser, LexborNode

# Each number in braces is a child element.
_FORMS = {
    "mfrac": r"\frac{{{0}}}{{{1}}}",
    "mroot": r"\sqrt[{1}]{{{0}}}",
    **dict.fromkeys(["msup", "mover"], "{0}^{{{1}}}"),
    **dict.fromkeys(["msub", "munder"], "{0}_{{{1}}}"),
    **dict.fromkeys(["msubsup", "munderover"], "{0}_{{{1}}}^{{{2}}}"),
}
_SILENT = ("annotation", "annotation-xml", "mphantom", "-comment", "script", "style")
_PICTURES = "img[alt]:is([class*=math], [class*=latex], [class*=equation], .tex, .math > *)"
_WRAPPERS = ("span", "div", "mjx-container", "mjx-assistive-mml")
_INVISIBLE_OPERATORS = re.compile("[\u2061-\u2064]")
_MOST_IN_A_WRAPPER = 9
_MAX_DEPTH = 50

_FOR_READERS = "sr-only", "visually-hidden", "visuallyhidden", "screen-reader", "screenreader"
# A control's label names an action, such as "Open menu", and says nothing of the content.
_NO_CONTROL = ":not(a *, button *, label *, nav *)"
_SPOKEN = f":is({', '.join(f'[class*={name} i]' for name in _FOR_READERS)})"
_LABELLED = "[aria-label], [alt], [title], input[type=checkbox], input[type=radio]"
# Past this many characters, a cell is no icon.
_LONGEST = 80

KEPT_BREAK, KEPT_SPACE = "\x01", "\x02"
"""Stand for white space that a style keeps, until the rest has been collapsed."""

_LINE = re.compile(r"(?:^|[\s_-])line(?:\s|$)|(?:^|\s)block(?:\s|$)")
_BLOCK = re.compile(r"display\s*:\s*(?:block|flex|table-row)")
LINE_NUMBERS = re.compile(r"line[_-]?n(?:o|um)|\bgutter\b|\blnt?\b", re.IGNORECASE)
_NUMBER = re.compile(f"{LINE_NUMBERS.pattern}|select-none|no-?select|unselectable", re.IGNORECASE)
_UNSELECTABLE = re.compile(r"user-select\s*:\s*none")
_PRE_CLASS = re.compile(r"whitespace-pre|\bpre-(?:wrap|line)\b")
_PRE_STYLE = re.compile(r"(?i)white-space(?:-collapse)?\s*:\s*(?:pre|break-spaces)")
_INDENTED = re.compile(r"\n([ \t]*)")
_DIGITS = re.compile(r"\s*[0-9][0-9\s]*[.:|]?\s*")


def spell_out(page: LexborHTMLParser) -> None:
    sheets = "".join(style.text() for style in page.css("style"))
    _write_formulas(page)
    _write_labels(page)
    _keep_line_breaks(page, sheets)
    _write_code_lines(page, sheets)


def _write_formulas(page: LexborHTMLParser) -> None:
    """As TeX, in place of their markup and their pictures."""
    for math in page.css("math:not(math *)"):
        _replace(_with_its_pictures(math), _source(math) or _tex(math, 0))
    for script in page.css('script[type^="math/tex"]'):  # MathJax 2, before it has run
        _replace(script, script.text())
    for picture in page.css(_PICTURES):
        _replace(picture, picture.attributes.get("alt") or "")


def _replace(node: LexborNode, tex: str) -> None:
    node.insert_before(" ".join(tex.split()))
    if node.tag == "div" or node.attributes.get("display") == "block":
        node.insert_before(" ")
    node.decompose(recursive=False)


def _with_its_pictures(math: LexborNode) -> LexborNode:
    """Sites hide the MathML, and show an image or styled spans beside it."""
    node = math
    for _ in range(3):
        if not (parent := node.parent) or parent.tag not in _WRAPPERS:
            break
        inside = list(islice(parent.iter(include_text=True), _MOST_IN_A_WRAPPER + 1))
        others = (each for each in inside if each.mem_id != node.mem_id)
        if len(inside) > _MOST_IN_A_WRAPPER or not all(map(_is_picture, others)):
            break
        node = parent
    return node


def _is_picture(node: LexborNode) -> bool:
    if not node.is_element_node:
        return not (node.text_content or "").strip()
    return node.tag in ("img", "svg", "meta") or node.attributes.get("aria-hidden") == "true"


def _source(math: LexborNode) -> str:
    annotation = math.css_first('annotation[encoding*="tex" i]:not([encoding^=text])')
    return annotation.text() if annotation else math.attributes.get("alttext") or ""


def _tex(node: LexborNode, depth: int) -> str:
    if not node.is_element_node or depth == _MAX_DEPTH:
        return _INVISIBLE_OPERATORS.sub("", node.text(separator=" ")).strip()
    children = (n for n in node.iter(include_text=True) if n.tag not in _SILENT)
    parts = [
        text for child in children if (text := _tex(child, depth + 1)) or child.is_element_node
    ]
    match node.tag:
        case tag if tag in _FORMS:
            is_binomial = node.attributes.get("linethickness") in ("0", "0px", "0pt", "0em")
            form = r"{{{0} \atop {1}}}" if is_binomial else _FORMS[tag]
            return form.format(*parts, "", "", "")
        case "msqrt":
            return rf"\sqrt{{{_joined(parts)}}}"
        case "mfenced":
            return f"({', '.join(parts)})"
        case "mtable":
            return r"\begin{matrix}" + r" \\ ".join(parts) + r"\end{matrix}"
        case "mtr" | "mlabeledtr":
            return " & ".join(parts)
    return _joined(parts)


def _joined(parts: list[str]) -> str:
    """With a space wherever two names or numbers would else read as one."""
    pieces = [""]
    for part in filter(None, parts):
        pieces += [" ", part] if pieces[-1][-1:].isalnum() and part[0].isalnum() else [part]
    return "".join(pieces)


def _write_labels(page: LexborHTMLParser) -> None:
    """What icons say, and what is told only to screen readers."""
    icons = page.css('svg, img, i, [aria-hidden="true"]')
    with_an_icon = {icon.parent.mem_id for icon in icons if icon.parent}
    in_cells = {node.mem_id for node in page.css(f":is(td, th, dd) {_SPOKEN}")}
    for node in page.css(_SPOKEN + _NO_CONTROL):
        text, parent = node.text(strip=True), node.parent
        is_label = node.mem_id in in_cells or (parent and parent.mem_id in with_an_icon)
        # Signs and numbers, such as the bar of a fraction, are part of what stands around them.
        if not any(map(str.isalpha, text)):
            node.unwrap()
        elif is_label and len(text) < _LONGEST:
            node.replace_with(f" {node.text()} ")
    for node in page.css(_SPOKEN):
        node.attrs["hidden"] = ""
    for icon in page.css(f"li :is(svg, i, span)[role=img][aria-label]{_NO_CONTROL}"):
        if not icon.text(strip=True):
            icon.insert_after(f" {icon.attributes['aria-label']} ")
    for cell in page.css(":is(td, th, dd):not(:has(table, dl))"):
        if label := _label_of(cell):
            cell.insert_child(f" {label} ")


def _label_of(cell: LexborNode) -> str:
    """What a cell says if it holds only icons."""
    if len(text := cell.text(strip=True)) > _LONGEST:
        return ""
    unread = cell.css('svg, [aria-hidden="true"]:not(svg, svg *, [aria-hidden="true"] *)')
    if len(text) > sum(len(node.text(strip=True)) for node in unread):
        return ""
    for node in cell.css(_LABELLED):
        given = node.attributes
        if node.tag == "input":
            return "[x]" if "checked" in given else "[ ]"
        if label := given.get("aria-label") or given.get("alt") or given.get("title"):
            return label[:_LONGEST]
    return text


def _write_code_lines(page: LexborHTMLParser, sheets: str) -> None:
    """With line breaks and without line numbers. Highlighters leave both to the style sheet."""
    if not page.css_first("pre"):
        return
    is_line, is_number = _styled(_LINE, _BLOCK, sheets), _styled(_NUMBER, _UNSELECTABLE, sheets)
    for node in page.css("pre br"):
        node.replace_with("\n")
    # From the inside out, so that a line in a line ends once.
    for node in reversed(page.css("pre :is(span, a, code)")):
        given = node.attributes
        is_apart = is_number(given) or given.get("aria-hidden") == "true"
        if is_apart and _DIGITS.fullmatch(node.text()):
            node.decompose(recursive=False)
        elif is_line(given) or "data-line" in given:
            following = (node.next and node.next.text_content) or ""
            if not (node.text().endswith("\n") or following.startswith("\n")):
                node.insert_after("\n")


def _keep_line_breaks(page: LexborHTMLParser, sheets: str) -> None:
    keeps_lines = _styled(_PRE_CLASS, _PRE_STYLE, sheets)
    named = "[class]" if "white-space" in sheets.lower() else "[class*=pre-], [class*=-pre]"
    for node in page.css(f"body :is([style*=white-space i], {named}):not(pre, pre *, :has(pre))"):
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
