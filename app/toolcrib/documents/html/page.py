"""An HTML page's title, and its main text as Markdown."""

import re
from contextlib import suppress
from urllib.parse import urljoin

from selectolax.lexbor import LexborHTMLParser

from toolcrib.documents.document import Document
from toolcrib.documents.html.extract import main_content
from toolcrib.documents.html.markdown import Writer
from toolcrib.documents.html.signals import LANDMARKS
from toolcrib.documents.html.tree import build

_DISCUSSION_NAME = re.compile(
    r"\b(forums?|(show|view)?(thread|topic)s?|discuss(ions?)?|questions|comments|issues|pull)\b",
    re.IGNORECASE,
)


def read_html(html: str, url: str) -> Document:
    page = LexborHTMLParser(html)
    heading = page.css_first("title:not(svg *)") or page.css_first("h1")
    title = heading.text() if heading else ""
    if not page.body:
        return Document("", title)
    is_article = _is_article(page, html, url)
    with suppress(ValueError):
        url = urljoin(url, _attribute(page, "base[href]", "href"))
    writer = Writer(url)
    _remove_landmarks(page)
    if text := writer.write(main_content(build(page.body), is_article=is_article)):
        return Document(text, title)
    # Nothing looked like content, so all of it is.
    text = writer.write(build(LexborHTMLParser(html).body or page.body))
    return Document(text or _attribute(page, "meta[name=description]", "content"), title)


def _remove_landmarks(page: LexborHTMLParser) -> None:
    """Menus are half of a page's elements, and cost least to remove while they are lexbor's."""
    for node in page.css(f"body :is({LANDMARKS})"):
        # One that was never closed has swallowed the page.
        if not node.css_first("main, [role=main], h1, article p + p"):
            node.decompose(recursive=False)


def _is_article(page: LexborHTMLParser, html: str, url: str) -> bool:
    """Whether comments are an appendix here, and not the content."""
    # schema.org's types, as JSON-LD or as microdata.
    if "DiscussionForumPosting" in html or "QAPage" in html:
        return False
    canonical = _attribute(page, "link[rel=canonical]", "href")
    # The last part of an address is a headline, which may hold any word.
    places = " ".join(re.sub(r"/[^/]*-[^/]*/?$", "", address) for address in (url, canonical))
    if _DISCUSSION_NAME.search(places):
        return False
    return bool(page.css_first('meta[property="og:type"][content=article], article, .hentry'))


def _attribute(page: LexborHTMLParser, selector: str, name: str) -> str:
    node = page.css_first(selector)
    return (node.attributes.get(name) or "").strip() if node else ""
