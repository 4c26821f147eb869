"""What a visitor can read of a page, as a light tree that knows how much text each part holds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from selectolax.lexbor import LexborNode


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


HEADINGS = names("h1 h2 h3 h4 h5 h6")
BLOCKS = HEADINGS | names(
    """address article aside blockquote body caption center dd details dialog div dl dt fieldset
    figcaption figure footer form header hgroup hr legend li main menu nav ol p pre section summary
    table tbody td tfoot th thead tr ul"""
)
_UNREADABLE = names(
    """-comment audio canvas datalist embed iframe img input link meta noembed noframes
    object picture rp rt script select source style svg template textarea title video"""
)
_KEPT_IF_EMPTY = names("br hr p tr td th")
# A span with one of these styles is read as the element that the group is named for.
_STYLE = re.compile(
    r"vertical-align\s*:\s*(?:(?P<sup>super)|(?P<sub>sub))|(?P<del>line-through)"
    r"|(?P<div>display\s*:\s*block)"
)
# Far past any real layout, and well within Python's limit on recursion.
_MAX_DEPTH = 150
# A run of text shorter than this is a label, not a sentence.
_LABEL_SIZE = 30


@dataclass(slots=True, eq=False)
class Element:
    tag: str
    children: list["Element | str"]
    attributes: dict[str, str | None] = field(default_factory=dict)
    parent: "Element | None" = None
    size: int = 0
    """Of the text, in UTF-8 bytes: scripts that say more with a character get more for it."""
    linked: int = 0
    """How much of that is in links."""
    prose: int = 0
    """How much is in sentences, outside links."""

    @property
    def weight(self) -> float:
        return self.prose + self.size / 5

    def get(self, name: str) -> str:
        return self.attributes.get(name) or ""

    def text(self) -> str:
        return "".join([c if isinstance(c, str) else c.text() for c in self.children])

    def elements(self) -> list["Element"]:
        return [child for child in self.children if not isinstance(child, str)]

    def walk(self) -> Iterator["Element"]:
        """This element and all in it, in the page's order."""
        stack: list[Element | str] = [self]
        while stack:
            if not isinstance(node := stack.pop(), str):
                yield node
                stack += node.children[::-1]

    def lineage(self) -> Iterator["Element"]:
        """This element and all around it, from the inside out."""
        element: Element | None = self
        while element:
            yield element
            element = element.parent

    def clear(self) -> None:
        """Take the content out. The element stays, so that a table keeps its columns."""
        size, linked, prose = self.size, self.linked, self.prose
        self.children = []
        for element in self.lineage():
            element.size -= size
            element.linked -= linked
            element.prose -= prose


def build(body: LexborNode) -> Element:
    root = Element("body", [], body.attributes)
    _fill(root, body, 0, in_link=False)
    return root


def _fill(element: Element, node: LexborNode, depth: int, *, in_link: bool) -> int:
    """Returns the size of the unlinked text that belongs to a block further out."""
    if depth == _MAX_DEPTH:
        node.strip_tags(["script", "style"])
        text = node.text(separator=" ")
        element.children, element.size = [text], len(text)
        return len(text)
    loose = 0
    for child in node.iter(include_text=True):
        tag = child.tag or "-comment"
        if tag == "-text":
            element.children.append(text := child.text_content or "")
            if not text.isspace():
                size = len(" ".join(text.split()).encode())
                element.size += size
                element.linked += size if in_link else 0
                loose += 0 if in_link else size
        elif tag not in _UNREADABLE:
            attributes = child.attributes
            if tag == "span" and (style := _STYLE.search(attributes.get("style") or "")):
                tag = style.lastgroup or tag
            inner = Element(tag, [], attributes, element)
            is_link = in_link or (tag == "a" and "href" in inner.attributes)
            loose += _fill(inner, child, depth + 1, in_link=is_link)
            if inner.size or tag in _KEPT_IF_EMPTY:
                element.children.append(inner)
                element.size += inner.size
                element.linked += inner.linked
                element.prose += inner.prose
            else:  # Most of a page's elements hold only space, or an icon.
                element.children += inner.children or [" "] * (tag in BLOCKS)
    if element.tag not in BLOCKS:
        return loose
    element.prose += max(loose - _LABEL_SIZE, 0)
    return 0
