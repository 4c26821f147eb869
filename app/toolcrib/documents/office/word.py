"""Prepare a Word file for anydoc: what it would pass over is written into the text first."""

import re
from collections import defaultdict
from functools import partial

from lxml import etree

from toolcrib.documents.markup import as_drawn
from toolcrib.documents.office.blocks import spelled
from toolcrib.documents.office.drawings import describe
from toolcrib.documents.office.package import Package, Xml, attribute, is_on, mark_runs, words_of

_INDEXES = {"superscript": "sup", "subscript": "sub"}
_RUBY_FIELD = re.compile(r"\\o\\a\w\(\\s\\up ?\d+\(([^()]*)\)[,;]([^()]*)\)")


def prepared(package: Package) -> bytes:
    main = package.main
    styles = _by_id(package.first(main, "styles"), "style", "styleId")
    comments = _by_id(package.first(main, "comments"), "comment", "id")
    numbering = _Numbering(package.first(main, "numbering"), styles)
    for part in (main, *package.related(main, "footnotes", "endnotes", "header", "footer")):
        root = package.xml(part)
        _accept_changes(root)
        _write_form_fields(root)
        _write_drawn_fields(root)
        for element in list(root.iter("{*}drawing", "{*}pict", "{*}object")):
            if element.find(".//{*}txbxContent") is None:
                _replace(element, describe(package, part, element))
        for element in list(root.iter("{*}commentReference")):
            if (comment := comments.get(attribute(element, "id"))) is not None:
                _replace(element, f" [Comment: {words_of(comment)}]")
        _write_characters(root)
        mark_runs(root.iter("{*}p"), partial(_style_of, styles))
        _write_numbers(root, numbering)
    for body in package.xml(main).iterfind("{*}body"):
        for text in dict.fromkeys(_margins(package)):
            _add(body, "p", "r", "t").text = text
    return package.saved()


def _accept_changes(root: Xml) -> None:
    """Remove what was deleted. A paragraph whose end was deleted joins the next."""
    rows = root.findall(".//{*}trPr/{*}del/../..")
    ends = (f".//{{*}}pPr/{{*}}rPr/{{*}}{tag}/../../.." for tag in ("del", "moveFrom"))
    unended = {paragraph for path in ends for paragraph in root.iterfind(path)}
    etree.strip_elements(root, "{*}del", "{*}moveFrom")
    for row in rows:
        row.getparent().remove(row)
    for paragraph in filter(unended.__contains__, root.findall(".//{*}p")):
        following = next(paragraph.itersiblings("{*}p", "{*}tbl", "{*}sdt"), None)
        if following is not None and following.tag == paragraph.tag:
            following[:0] = [child for child in paragraph if not child.tag.endswith("}pPr")]
            paragraph.clear()
        elif not words_of(paragraph):
            etree.strip_elements(paragraph, "{*}pPr")  # With its properties goes its number.


def _write_form_fields(root: Xml) -> None:
    for box in root.findall(".//{*}sdtPr/{*}checkbox"):
        if (glyph := next(box.getparent().getparent().iter("{*}t", "{*}sym"), None)) is not None:
            _replace(glyph, _tick(box.find("{*}checked")) + (glyph.text or "").lstrip("☐☑☒"))
    for field in root.findall(".//{*}ffData"):
        if (box := field.find("{*}checkBox")) is not None:
            _insert(field.getparent(), _tick(_set_or_default(box, "{*}checked")))
        elif entries := field.findall("{*}ddList/{*}listEntry"):
            chosen = attribute(_set_or_default(entries[0].getparent(), "{*}result"), "val")
            _insert(field.getparent(), attribute(entries[int(chosen or 0) % len(entries)], "val"))
    # anydoc misses the rows of a table that a content control wraps.
    etree.strip_elements(root, "{*}sdtPr", "{*}sdtEndPr")
    etree.strip_tags(root, "{*}sdt", "{*}sdtContent", "{*}customXml")


def _write_drawn_fields(root: Xml) -> None:
    """An EQ field stores no result: Word draws it from its code. Ruby is often saved as one."""
    code = ""
    for piece in list(root.iter("{*}instrText", "{*}fldChar")):
        if piece.tag.endswith("instrText"):
            code += piece.text or ""
            continue
        if code.lstrip().upper().startswith("EQ "):
            ruby = _RUBY_FIELD.search(code)
            piece.getparent().addnext(run := etree.Element(_named(piece, "r")))
            _add(run, "t").text = f"{ruby[2]}({ruby[1]})" if ruby else f"[Field: {code.strip()}]"
        code = ""


def _write_characters(root: Xml) -> None:
    for text in root.iterfind(".//{*}rFonts/../../{*}t"):
        text.text = as_drawn(attribute(text.find("../*/{*}rFonts"), "ascii"), text.text or "")
    for symbol in root.findall(".//{*}sym"):
        code = chr(0xF000 + int(attribute(symbol, "char") or "0", 16) % 256)
        sign = as_drawn(attribute(symbol, "font"), code)
        _replace(symbol, "[Symbol]" if sign == code else sign)
    for hyphen in root.findall(".//{*}noBreakHyphen"):
        _replace(hyphen, "-")
    for ruby in root.findall(".//{*}ruby"):
        base, reading = (words_of(ruby.find(tag)) for tag in ("{*}rubyBase", "{*}rt"))
        _replace(ruby, f"{base}({reading})")
    for chunk in root.findall(".//{*}altChunk"):
        chunk.tag = _named(chunk, "p")
        _add(chunk, "r", "t").text = "[Embedded document]"


class _Numbering:
    """The numbers that Word puts before list items, clauses and headings, which no file holds.

    anydoc counts each list by itself, where Word counts on through all the lists of one scheme.
    """

    def __init__(self, root: Xml, styles: dict[str, Xml]) -> None:
        self._lists = _by_id(root, "num", "numId")
        self._schemes = _by_id(root, "abstractNum", "abstractNumId")
        self._styles = styles
        self._counts: dict[str, dict[int, int]] = defaultdict(dict)
        self._begun: set[tuple[str, str]] = set()

    def next_label(self, paragraph: Xml) -> str:
        """Such as `2.1` or `(b)`. Empty for a bullet, and for a paragraph in no list."""
        sources = [paragraph, *_inherited(self._styles, _value(paragraph, "pPr", "pStyle"))]
        list_id, depth = (
            next(filter(None, (_value(each, "pPr", "numPr", name) for each in sources)), "0")
            for name in ("numId", "ilvl")
        )
        if (own := self._lists.get(list_id)) is None:
            return ""
        scheme = _value(own, "abstractNumId")
        levels = _by_id(self._schemes.get(scheme, own), "lvl", "ilvl") | _by_id(own, "lvl", "ilvl")
        if depth not in levels or not depth.isdecimal():
            return ""

        def start(level: int) -> int:
            return int(_value(levels.get(str(level)), "start") or 0)

        counts, at = self._counts[scheme], int(depth)
        counts[at] = counts[at] + 1 if at in counts else start(at)
        first = _value(_by_id(own, "lvlOverride", "ilvl").get(depth), "startOverride")
        if first and (list_id, depth) not in self._begun:
            self._begun.add((list_id, depth))
            counts[at] = int(first)
        for deeper in [level for level in counts if level > at]:
            del counts[deeper]

        def number(placeholder: re.Match[str]) -> str:
            level = int(placeholder[1]) - 1
            style = _value(levels.get(str(level)), "numFmt")
            return spelled(counts.setdefault(level, start(level)), style)

        if _value(levels[depth], "numFmt") in ("bullet", "none"):
            return ""
        return re.sub(r"%([1-9])", number, _value(levels[depth], "lvlText"))


def _write_numbers(root: Xml, numbering: _Numbering) -> None:
    for paragraph in root.findall(".//{*}p"):
        # A text box is there twice, and counts once. A hidden paragraph does not count.
        is_copy = next(paragraph.iterancestors("{*}Fallback"), None) is not None
        if is_on(paragraph.find("{*}pPr/{*}rPr/{*}vanish")):
            etree.strip_elements(paragraph, "{*}numPr", "{*}pStyle")
        elif not is_copy and (label := numbering.next_label(paragraph)):
            (text := _add(paragraph, "r", "t")).text = f"{label} "
            paragraph.insert(0, text.getparent())
            properties = paragraph.find("{*}pPr")
            etree.strip_elements(properties, "{*}numPr")
            _add(properties, "numPr", "numId").set(_named(root, "val"), "0")  # in no list


def _style_of(styles: dict[str, Xml], run: Xml) -> str:
    """From the run's own properties, or else from its style's, or its paragraph's."""
    paragraph = next(run.iterancestors("{*}p"))
    names = _value(run, "rPr", "rStyle"), _value(paragraph, "pPr", "pStyle")
    sources = [run, *(style for name in names for style in _inherited(styles, name))]
    given = {
        etree.QName(flag).localname: flag
        for source in reversed(sources)
        for flag in source.iterfind("{*}rPr/*")
    }
    if is_on(given.get("vanish")):
        return "hidden"
    # Text may also be raised by hand, and made smaller.
    rise = attribute(given.get("position"), "val") if "sz" in given else ""
    by_hand = "sub" if rise.startswith("-") else "sup" if rise.strip("0") else ""
    return _INDEXES.get(attribute(given.get("vertAlign"), "val"), by_hand)


def _margins(package: Package) -> list[str]:
    texts = []
    for kind in ("header", "footer"):
        for root in map(package.xml, package.related(package.main, kind)):
            etree.strip_elements(root, "{*}Fallback")  # A text box is there twice.
            texts += [f"[{kind.title()}] {words}"] if (words := words_of(root)) else []
    return texts


def _set_or_default(field: Xml, tag: str) -> Xml | None:
    return next(field.iter(tag), field.find("{*}default"))


def _tick(state: Xml | None) -> str:
    return "[x] " if is_on(state) else "[ ] "


def _replace(element: Xml, text: str) -> None:
    _insert(element, text)
    element.getparent().remove(element)


def _insert(element: Xml, text: str) -> None:
    """Put text before an element of a run."""
    for piece in re.split("(\n)", text):
        element.addprevious(new := etree.Element(_named(element, "br" if piece == "\n" else "t")))
        new.text = piece


def _add(element: Xml, *tags: str) -> Xml:
    """Add each element inside the one before, and return the last."""
    for tag in tags:
        element = etree.SubElement(element, _named(element, tag))
    return element


def _named(element: Xml, tag: str) -> str:
    return f"{{{etree.QName(element).namespace}}}{tag}"


def _inherited(styles: dict[str, Xml], name: str) -> list[Xml]:
    """A style, and those that it is based on."""
    found: list[Xml] = []
    while (style := styles.get(name)) is not None and style not in found:
        found.append(style)
        name = _value(style, "basedOn")
    return found


def _by_id(root: Xml, tag: str, key: str) -> dict[str, Xml]:
    return {attribute(element, key): element for element in root.iter(f"{{*}}{tag}")}


def _value(element: Xml | None, *tags: str) -> str:
    """The `val` at the end of this path."""
    return "" if element is None else attribute(element.find("{*}" + "/{*}".join(tags)), "val")
