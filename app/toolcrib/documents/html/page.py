"""An HTML page's title, and its main text as Markdown."""

from contextlib import suppress
from urllib.parse import unquote, urldefrag, urljoin

from selectolax.lexbor import LexborHTMLParser, LexborNode

from toolcrib.core.errors import ToolError
from toolcrib.documents.content import Content
from toolcrib.documents.html.extract import LANDMARKS, main_content
from toolcrib.documents.html.markdown import MARK, TARGET, Writer
from toolcrib.documents.html.refresh import parse_refresh, script_target
from toolcrib.documents.html.rewrite import spell_out
from toolcrib.documents.html.tree import BLOCKS, HEADINGS, Element, build

# A page with less text than this only says that it has moved.
_NOTICE_CHARS = 500
# With scripts and less main text than this, it is taken for a shell that says "Loading".
_SHELL_CHARS = 200
_SCRIPTS = 'script:is(:not([type]), [type=""], [type=module i], [type*=script i]), [onload]'
# A page with fewer tags is parsed in a few seconds, however deep it nests.
_FEW_TAGS = 30_000
_SLICE_CHARS = 50_000
_MAX_DEPTH_IN_A_SLICE = 2000


def read_html(html: str, url: str) -> Content:
    _check_nesting(html)
    page = LexborHTMLParser(html)
    if url.startswith("mid:"):  # A mail (RFC 2392), of which every part is content.
        for image in page.css('img[src^="cid:" i], img[alt]:not([alt=""])'):
            label = (image.attributes.get("alt") or "").strip()
            image.replace_with(f"[Image: {label}]" if label else "[Image]")
        return Content(Writer("").write(tree_of(page)))
    heading = page.css_first("title:not(svg *)") or page.css_first("h1")
    title = heading.text() if heading else ""
    is_article = _is_article(page, html)
    base, fragment = urldefrag(url)
    with suppress(ValueError):
        base = urljoin(base, _attribute(page, "base[href]", "href"))
    writer = Writer(base)
    has_scripts = page.css_first(_SCRIPTS) is not None
    _remove_landmarks(page)
    text = writer.write(main_content(tree_of(page, fragment), is_article=is_article))
    needs_scripts = has_scripts and len(text) < _SHELL_CHARS
    if not text:  # Nothing looked like content, so all of it is.
        text = writer.write(tree_of(LexborHTMLParser(html), fragment))
    before, mark, after = text.partition(MARK)
    text = before + after.replace(MARK, "")
    return Content(
        text or _attribute(page, "meta[name=description]", "content"),
        title,
        target=before.rfind("\n") + 1 if mark else None,
        redirect=_redirect(page, base, is_notice=len(text) < _NOTICE_CHARS),
        is_html=True,
        needs_scripts=needs_scripts,
    )


def tree_of(page: LexborHTMLParser, fragment: str = "") -> Element:
    """The page's body as a tree, with its formulas, icons and code lines rewritten as text."""
    if not page.body:
        return Element("body", [])
    spell_out(page)
    if fragment and (target := _target(page, fragment)):
        target.attrs[TARGET] = ""
    return build(page.body)


def _check_nesting(html: str) -> None:
    """Refuse runaway nesting, over which HTML's parsing rules take quadratic time.

    Each slice is parsed alone, which is quick, and its last node shows how many tags are open.
    """
    if html.count("<") <= _FEW_TAGS:
        return
    for start in range(0, len(html), _SLICE_CHARS):
        node, depth = LexborHTMLParser(html[start : start + _SLICE_CHARS]).root, 0
        while node:
            node, depth = node.last_child, depth + 1
        if depth > _MAX_DEPTH_IN_A_SLICE:
            raise ToolError("TOO_LARGE", "The page nests thousands of tags, and cannot be read.")


def _target(page: LexborHTMLParser, fragment: str) -> LexborNode | None:
    """The heading, cell or other block at which the fragment's text begins."""
    # GitHub puts this before the ids in what users wrote.
    names = {fragment, unquote(fragment), f"user-content-{unquote(fragment)}"}
    anchors = page.css("body :is([id], a[name])")
    node = next((a for a in anchors if names & {a.id, a.attributes.get("name")}), None)
    # An empty anchor stands before what it names, or in its heading.
    while node and not node.text(strip=True) and node.parent and node.parent.tag not in HEADINGS:
        while node.parent and not node.next:
            node = node.parent
        node = node.next
    while node and node.tag not in BLOCKS:
        node = node.parent
    return node.css_first("td, th") if node and node.tag == "tr" else node


def _redirect(page: LexborHTMLParser, base: str, *, is_notice: bool) -> str | None:
    meta = 'meta[http-equiv="refresh" i]' + ("" if is_notice else ":not(noscript *)")
    delay, target = parse_refresh(_attribute(page, meta, "content"))
    if is_notice and not target:
        targets = (script_target(script.text()) for script in page.css("script"))
        target = next(filter(None, targets), "")
    with suppress(ValueError):
        if target and (is_notice or delay == 0):
            return urljoin(base, target)
    return None


def _remove_landmarks(page: LexborHTMLParser) -> None:
    """Menus are half of a page's elements, and cost least to remove while they are lexbor's."""
    for node in page.css(f"body :is({LANDMARKS})"):
        # One that was never closed has swallowed the page.
        if not node.css_first("main, [role=main], h1, article p + p"):
            node.decompose(recursive=False)


def _is_article(page: LexborHTMLParser, html: str) -> bool:
    """Whether comments are an appendix here, and not the content."""
    # schema.org's types, as JSON-LD or as microdata.
    if "DiscussionForumPosting" in html or "QAPage" in html:
        return False
    return bool(page.css_first('meta[property="og:type"][content=article], article, .hentry'))


def _attribute(page: LexborHTMLParser, selector: str, name: str) -> str:
    node = page.css_first(selector)
    return (node.attributes.get(name) or "").strip() if node else ""
