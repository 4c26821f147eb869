"""Classifies an element by its markup: hidden, boilerplate, a teaser. No rule is for one site."""

import re
from functools import lru_cache

from toolcrib.documents.html.labels import FOR_SCREEN_READERS
from toolcrib.documents.html.tree import BLOCKS, HEADINGS, Element, names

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
_FOR_SCREEN_READERS = re.compile("|".join(FOR_SCREEN_READERS), re.IGNORECASE)
_MORE = re.compile(
    r"related|you (may|might) (also )?(like|be)|recommended for|more from|recently viewed"
    r"|(similar|popular|recent|latest) (posts|articles|stories|products|items|threads)|read next",
    re.IGNORECASE,
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# has-sidebar, tag-cookies and md:top-[--nav] tell of a state, a topic or a style.
_NOT_A_NAME = re.compile(r"(?:^|[-_])(?:has|no|not|with|without|is|tag|category)[-_]|[:\[]")


def is_main(element: Element) -> bool:
    return element.tag == "main" or element.get("role") == "main"


def is_hidden(element: Element) -> bool:
    """Hidden for good, unlike a closed tab or a folded answer."""
    if element.tag == "noscript":
        return True
    if not element.attributes:
        return False
    if (by_class := _hiding_class(element.get("class"))) == "always":
        return True
    hidden = (
        by_class
        or element.attributes.get("hidden", "until-found") != "until-found"
        or element.get("aria-hidden") == "true"
        or _INVISIBLE.search(element.get("style"))
    )
    if not hidden or element.get("role") == "tabpanel" or _named(element, _FOLDED):
        return False
    return not any(child.tag == "article" for child in element.elements())


def is_boilerplate(element: Element) -> bool:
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
    return _named(element, _BOILERPLATE) and not _in_sentence(element) and not has_code(element)


def is_around_an_article(element: Element) -> bool:
    return _named(element, _AROUND_AN_ARTICLE) and not _in_sentence(element)


def is_teaser(element: Element) -> bool:
    """Links to other pages, under a heading that says so."""
    if element.tag not in ("div", "section") or element.linked < element.size / 5:
        return False
    first = element
    while inner := next((child for child in first.elements() if child.size), None):
        first = inner
    return first.size < 50 and bool(_MORE.match(first.text().strip())) and not has_code(element)


def has_code(element: Element) -> bool:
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


@lru_cache(4096)
def _hiding_class(classes: str) -> str:
    if _FOR_SCREEN_READERS.search(classes):
        return "always"
    # "hidden md:block" shows on a wide screen.
    return "for now" if "hidden" in classes.split() and ":" not in classes else ""


def _in_sentence(element: Element) -> bool:
    if element.tag in BLOCKS or element.parent is None:
        return False
    return any(isinstance(c, str) and len(c.strip()) > 3 for c in element.parent.children[:_NEAR])


def _links(element: Element) -> int:
    return sum(e.tag == "a" and e.size > 0 for e in element.walk())
