"""Find a page's main text: remove the boilerplate, then descend to the bulk of what is left."""

from collections import defaultdict
from collections.abc import Callable

from toolcrib.documents.html import signals
from toolcrib.documents.html.tree import Element, names

_TEXT_BLOCKS = names("p pre table ul ol dl blockquote")
_CONTAINERS = names("div section article ul li")
_KEPT_WHOLE = names("pre code table dl")
# Comments are dropped only under this much text. Under less, they are what the page is for.
_ARTICLE_WEIGHT = 1000


def main_content(body: Element, *, is_article: bool) -> Element:
    main = max(filter(signals.is_main, body.walk()), key=lambda e: e.weight, default=body)
    # Under an empty <main>, the hidden part may be the content that a script would move in.
    _prune(body, main if main.prose > 200 else body, signals.is_hidden, share=0.5)
    _prune(body, main, signals.is_boilerplate, share=0.4)
    _prune(body, body, signals.is_teaser, share=0.5)
    if is_article and body.weight > _ARTICLE_WEIGHT:
        _prune(body, body, signals.is_around_an_article, share=1 - _ARTICLE_WEIGHT / body.weight)
    root = _narrow(main if main.weight > 0.4 * body.weight else body)
    _drop_repeats(root)
    return _with_headline(root, body)


def _prune(root: Element, main: Element, unwanted: Callable[[Element], bool], share: float) -> None:
    """Clear what is unwanted, unless it and its like weigh more than `share` of the whole.

    Markup misleads: a "sidebar" wraps the article, and each item of a listing is an "ad".
    """
    limit = share * root.weight
    around_main = set(main.lineage())
    alike: dict[tuple[str, str], list[Element]] = defaultdict(list)

    def visit(element: Element) -> None:
        for child in element.children:
            if isinstance(child, str) or not child.size:
                continue
            if child not in around_main and unwanted(child):
                if main.size and main not in child.lineage() and not _has_headline(child):
                    child.clear()
                    continue
                if child.weight <= limit:
                    alike[child.tag, child.get("class")].append(child)
                    continue
            if child.tag not in ("pre", "code"):
                visit(child)

    visit(root)
    for group in alike.values():
        if sum(element.weight for element in group) <= limit:
            for element in group:
                element.clear()


def _narrow(root: Element) -> Element:
    enough = 0.8 * root.weight
    while children := root.elements():
        best = max(children, key=lambda child: child.weight)
        if best.weight <= enough or best.tag in _TEXT_BLOCKS:
            break
        # An introduction or a shorter post beside it belongs to the same text.
        kind = best.tag, best.get("class")
        beside = (child for child in children if child.prose and child is not best)
        if any(e.tag in _TEXT_BLOCKS or (e.tag, e.get("class")) == kind for e in beside):
            break
        root = best
    return root


def _drop_repeats(root: Element) -> None:
    """Clear copies for another screen size, and links such as "Reply" that every item has."""
    seen: set[str] = set()
    links: dict[str, list[Element]] = defaultdict(list)
    # A reference says the same of many functions, and means it each time.
    containers = () if signals.has_code(root) else _CONTAINERS

    def visit(element: Element) -> None:
        for child in element.elements():
            if not child.size or child.tag in _KEPT_WHOLE:
                continue
            if child.tag in containers and child.prose > 50 and child.size < element.size:
                if (text := "".join(child.text().split())) in seen:
                    child.clear()
                seen.add(text)
            elif child.tag == "a" and child.size < 30 and element.size == element.linked:
                links[child.text().strip()].append(child)
            visit(child)

    visit(root)
    for group in links.values():
        # An author's name comes back too, but always with the same target.
        if len({link.get("href") for link in group}) > 2:
            for link in group:
                link.clear()


def _with_headline(root: Element, body: Element) -> Element:
    if _has_headline(root):
        return root
    headline: list[Element | str] = []
    for element in body.walk():
        if element is root:
            break
        if element.tag == "h1" and element.size > element.linked:
            headline = [element]
    return Element("div", [*headline, root], is_block=True)


def _has_headline(element: Element) -> bool:
    return any(e.tag == "h1" and e.size for e in element.walk())
