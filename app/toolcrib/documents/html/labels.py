"""Write into a page's text what its icons say, and what it tells only to screen readers."""

from itertools import islice

from selectolax.lexbor import LexborHTMLParser, LexborNode

FOR_SCREEN_READERS = (
    "sr-only",
    "visually-hidden",
    "visuallyhidden",
    "screen-reader",
    "screenreader",
)

_SPOKEN = ", ".join(f"[class*={name} i]" for name in FOR_SCREEN_READERS)
# A control's label names an action, such as "Open menu", and says nothing of the content.
_NO_CONTROL = ":not(a *, button *, label *, nav *)"
_LABELLED = "[aria-label], [alt], [title], input[type=checkbox], input[type=radio]"
# Past this many characters, a cell is no icon.
_LONGEST = 80


def spell_out(page: LexborHTMLParser) -> None:
    for node in page.css(f":is({_SPOKEN}){_NO_CONTROL}"):
        text = node.text(strip=True)
        # Signs and numbers, such as the bar of a fraction, are part of what stands around them.
        if not any(map(str.isalpha, text)):
            node.unwrap()
        elif len(text) < _LONGEST and (_is_beside_an_icon(node) or _is_all_of_a_cell(node, text)):
            node.insert_before(f" {node.text()} ")
            node.decompose(recursive=False)
    for icon in page.css(f"li :is(svg, i, span)[role=img][aria-label]{_NO_CONTROL}"):
        if not icon.text(strip=True):
            icon.insert_after(f" {icon.attributes['aria-label']} ")
    for cell in page.css(":is(td, th, dd):not(:has(table, dl))"):
        if label := _label_of(cell):
            cell.insert_child(f" {label} ")


def _is_beside_an_icon(node: LexborNode) -> bool:
    siblings = islice(node.parent.iter(), 5) if node.parent else ()
    return any(
        each.tag in ("svg", "img", "i") or each.attributes.get("aria-hidden") == "true"
        for each in siblings
        if each.is_element_node
    )


def _is_all_of_a_cell(node: LexborNode, text: str) -> bool:
    for _ in range(4):
        outer = node.parent
        # A cell with many children has more to say, and reading it for each would be quadratic.
        if outer is None or next(islice(outer.iter(include_text=True), 9, None), None):
            return False
        if outer.tag in ("td", "th", "dd"):
            return outer.text(strip=True) == text
        node = outer
    return False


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
