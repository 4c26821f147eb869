"""Prepare a PowerPoint file for anydoc: number its slides, and put their shapes in order."""

from html import escape

from lxml import etree

from toolcrib.documents.markup import as_drawn
from toolcrib.documents.office.drawings import describe
from toolcrib.documents.office.package import Package, Xml, mark_runs, words_of

_TEXT_BOX = """<sp xmlns="http://schemas.openxmlformats.org/presentationml/2006/main"
xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main"
><nvSpPr><nvPr>{}</nvPr></nvSpPr><txBody><a:p><a:r><a:t>{}</a:t></a:r></a:p></txBody></sp>"""
_LINE_BREAK = "</a:t></a:r><a:br/><a:r><a:t>"


def prepared(package: Package) -> bytes:
    for number, slide in enumerate(package.xml(package.main).iterfind("*/{*}sldId"), 1):
        part = package.target(package.main, slide)
        root, notes = package.xml(part), package.first(part, "notesSlide")
        _write_symbols(root)
        mark_runs([*root.iter("{*}p"), *notes.iter("{*}p")], _style_of)
        heading = f"Slide {number}" + " (hidden)" * (root.get("show") in ("0", "false"))
        for choice in filter(words_of, root.iter("{*}Choice")):
            choice.attrib.pop("Requires", None)  # anydoc would take the fallback, often a picture.
        for shapes in root.iterfind("*/{*}spTree"):
            _arrange(package, part, shapes)
            _add_heading(shapes, heading)
            for comments in package.related(part, "comments"):
                for text in package.xml(comments).iter("{*}text", "{*}txBody"):
                    shapes.append(_text_box(f"[Comment: {words_of(text) or text.text}]"))
        for body in notes.iterfind(".//{*}ph[@type='body']/../../../{*}txBody//{*}t"):
            body.text = f"Notes: {body.text or ''}"
            break
    return package.saved()


def _write_symbols(root: Xml) -> None:
    """A run has a font for letters, and another for the private characters that Insert adds."""
    for font in root.iterfind(".//{*}r/{*}rPr/*[@typeface]"):
        text, kind = font.find("../../{*}t"), etree.QName(font).localname
        if kind == "latin" or (kind == "sym" and "\uf020" <= (text.text or "").strip() < "\uf100"):
            text.text = as_drawn(font.get("typeface"), text.text or "")


def _arrange(package: Package, part: str, shapes: Xml) -> None:
    """Sort shapes from the top and then from the left, and describe those that have no text."""
    layout = package.first(part, "slideLayout")
    ordered, drawn = sorted(shapes, key=lambda shape: _position(shape, layout)), 0
    del shapes[:]
    for shape in ordered:
        kind = etree.QName(shape).localname
        url = package.target(part, shape.find("*/{*}cNvPr/{*}hlinkClick"))
        if kind == "grpSp":
            _arrange(package, part, shape)
        elif kind in ("sp", "cxnSp"):
            drawn += not words_of(shape) and shape.find(".//{*}ph") is None
        elif kind in ("pic", "graphicFrame", "AlternateContent") and not words_of(shape):
            shape = _text_box(describe(package, part, shape))
        for role in shape.iterfind("*/{*}nvPr/{*}ph"):
            if role.get("type") in ("ftr", "dt"):  # anydoc would leave out a footer or a date.
                role.set("type", "body")
        shapes.append(shape)
        if ":" in url:  # A link to another slide names a part.
            shapes.append(_text_box(f"[Link: {url}]"))
    if drawn:
        shapes.append(_text_box(f"[Drawing: {drawn} without text]"))


def _position(shape: Xml, layout: Xml) -> tuple[float, float]:
    """A placeholder that has no position of its own has that of its twin in the layout."""
    own = shape.find(".//{*}ph")
    twins = [] if own is None else layout.iterfind(".//{*}ph")
    sources = [shape, *(t.find("../../..") for t in twins if t.get("idx") == own.get("idx"))]
    offset: Xml = next((each for source in sources for each in source.iterfind(".//{*}off")), {})
    return float(offset.get("y", 0)), float(offset.get("x", 0))


def _add_heading(shapes: Xml, heading: str) -> None:
    for role in shapes.iterfind("{*}sp/*/*/{*}ph"):
        title = role.find("../../..")
        is_text = words_of(title) and title.find(".//{*}oMath") is None
        if role.get("type") in ("title", "ctrTitle") and is_text:
            first = title.find(".//{*}t")
            first.text = f"{heading}: {first.text or ''}"
            shapes.insert(0, title)
            return
    shapes.insert(0, _text_box(heading, '<ph type="title"/>'))


def _style_of(run: Xml) -> str:
    shapes = run.iterancestors("{*}sp", "{*}graphicFrame", "{*}grpSp")
    if any(shape.find("*/{*}cNvPr[@hidden='1']") is not None for shape in shapes):
        return "hidden"
    raised = next((each.get("baseline", "0") for each in run.iterfind("{*}rPr")), "0")
    return "sub" if raised.startswith("-") else "sup" if raised.strip("0%") else ""


def _text_box(text: str, role: str = "") -> Xml:
    return etree.fromstring(_TEXT_BOX.format(role, escape(text).replace("\n", _LINE_BREAK)))
