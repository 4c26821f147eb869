"""Find a page's main text: remove the boilerplate, then descend to the bulk of what is left.

Elements are told by their markup, and no rule is for one site.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache

from toolcrib.documents.html.tree import BLOCKS, HEADINGS, Element, names

_TEXT_BLOCKS = names("p pre table ul ol dl blockquote")
_CONTAINERS = names("div section article ul li")
_KEPT_WHOLE = names("pre code table dl")
# Comments are dropped only under this much text. Under less, they are what the page is for.
_ARTICLE_WEIGHT = 1000

_ROLES = "navigation contentinfo dialog alertdialog search menu menubar toolbar tooltip"
LANDMARKS = ", ".join(["nav", "footer", "dialog", *(f"[role={role}]" for role in _ROLES.split())])
_BOILERPLATE = names(
    """nav navbar navigation menu megamenu breadcrumb breadcrumbs pagination pager toc skip
    footer sidebar masthead toolbar dropdown tooltip modal popup drawer
    cookie cookies consent gdpr newsletter subscribe signup login notices
    share sharing social related recommended recommendations tags signature
    ad ads advert advertisement sponsored promo filter filters facet facets"""
)
_AROUND_AN_ARTICLE = names("comment comments disqus respond byline caption credit")
_TITLES = HEADINGS | {"th"}
_NOTES = names("note footnote admonition callout tip warning caution danger quote author")
_FOLDED = names("tab tabs tabbed tabpanel pane panel accordion collapse collapsible faq answer")
# Looking at every sibling of every element would take quadratic time.
_NEAR = 100

_INVISIBLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden")
_MORE = re.compile(
    r"related|you (may|might) (also )?(like|be)|recommended for|more from|recently viewed"
    r"|(similar|popular|recent|latest) (posts|articles|stories|products|items|threads)|read next",
    re.IGNORECASE,
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# has-sidebar, tag-cookies and md:top-[--nav] tell of a state, a topic or a style.
_NOT_A_NAME = re.compile(r"(?:^|[-_])(?:has|no|not|with|without|is|tag|category)[-_]|[:\[]")


def main_content(body: Element, *, is_article: bool) -> Element:
    main = max(filter(_is_main, body.walk()), key=lambda e: e.weight, default=body)
    # Under an empty <main>, the hidden part may be the content that a script would move in.
    _prune(body, main if main.prose > 200 else body, _is_hidden, share=0.5)
    _prune(body, main, _is_boilerplate, share=0.4)
    _prune(body, body, _is_teaser, share=0.5)
    if is_article and body.weight > _ARTICLE_WEIGHT:
        _prune(body, body, _is_around_an_article, share=1 - _ARTICLE_WEIGHT / body.weight)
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
    containers = () if _has_code(root) else _CONTAINERS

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
    return Element("div", [*headline, root])


def _has_headline(element: Element) -> bool:
    return any(e.tag == "h1" and e.size for e in element.walk())


def _is_main(element: Element) -> bool:
    return element.tag == "main" or element.get("role") == "main"


def _is_hidden(element: Element) -> bool:
    """Hidden for good, unlike a closed tab or a folded answer."""
    if element.tag == "noscript":
        return True
    if not element.attributes:
        return False
    classes = element.get("class")
    hidden = (
        ("hidden" in classes.split() and ":" not in classes)  # "hidden md:block" shows if wide
        or element.attributes.get("hidden", "until-found") != "until-found"
        or element.get("aria-hidden") == "true"
        or _INVISIBLE.search(element.get("style"))
    )
    if not hidden or element.get("role") == "tabpanel" or _named(element, _FOLDED):
        return False
    return not any(child.tag == "article" for child in element.elements())


def _is_boilerplate(element: Element) -> bool:
    match element.tag:
        case "aside":
            return not _named(element, _NOTES)
        case "nav" | "footer" | "dialog":
            return True
        case "header" if element.linked > element.size / 2 and _links(element) > 3:
            return True
        case "button" | "label":
            if heading := next((e for e in element.lineage() if e.tag in _TITLES), None):
                return heading.size > element.size + 3  # Else the button is the heading.
            # A longer one is a question that unfolds its answer.
            return element.size < 25 and not _in_sentence(element)
        case "td" | "th" if not element.linked:
            return False
        case "figcaption":  # Of a picture, which is left out.
            return element.parent is not None and element.parent.size == element.size
    if element.get("role") in ("banner", "complementary"):
        return True
    return _named(element, _BOILERPLATE) and not _in_sentence(element) and not _has_code(element)


def _is_around_an_article(element: Element) -> bool:
    return _named(element, _AROUND_AN_ARTICLE) and not _in_sentence(element)


def _is_teaser(element: Element) -> bool:
    """Links to other pages, under a heading that says so."""
    if element.tag not in ("div", "section") or element.linked < element.size / 5:
        return False
    first = element
    while inner := next((child for child in first.elements() if child.size), None):
        first = inner
    return first.size < 50 and bool(_MORE.match(first.text().strip())) and not _has_code(element)


def _has_code(element: Element) -> bool:
    return any(e.tag == "pre" for e in element.walk())


def _named(element: Element, vocabulary: frozenset[str]) -> bool:
    if not vocabulary.isdisjoint(_words(element.get("class"))):
        return True
    # Elsewhere, an id is an anchor made from the text: a section about cookies is no banner.
    name = element.get("id") if element.tag in ("div", "ul", "ol", "form", "td") else ""
    if not name or vocabulary.isdisjoint(_words(name)):
        return False
    return name.count("-") < 3 and "section" not in _words(element.get("class"))


@lru_cache(4096)
def _words(classes: str) -> frozenset[str]:
    """`mainNav top-bar` is four words."""
    kept = " ".join(name for name in classes.split() if not _NOT_A_NAME.search(name))
    return frozenset(word.lower() for word in _WORD.findall(kept))


def _in_sentence(element: Element) -> bool:
    if element.tag in BLOCKS or element.parent is None:
        return False
    return any(isinstance(c, str) and len(c.strip()) > 3 for c in element.parent.children[:_NEAR])


def _links(element: Element) -> int:
    return sum(e.tag == "a" and e.size > 0 for e in element.walk())
