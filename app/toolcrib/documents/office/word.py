"""A Word file as Markdown, by way of mammoth's HTML.

mammoth leaves out equations, the numbers of headings and clauses, and headers and footers. They
are written into the text before it reads the file.
"""

import re
from io import BytesIO
from typing import Any
from zipfile import ZipFile

import mammoth
from lxml import etree
from selectolax.lexbor import LexborHTMLParser

from toolcrib.documents.html.markdown import Writer
from toolcrib.documents.html.page import tree_of
from toolcrib.documents.office.equations import tex
from toolcrib.documents.office.numbering import Numbering

_TEXT_PART = re.compile(r"word/(document\d*|footnotes|endnotes)\.xml")
_MARGIN_PART = re.compile(r"word/(header|footer)\d*\.xml")
_STYLE_MAP = """
p[style-name='Title'] => h1:fresh
comment-reference => span
"""


def read(archive: ZipFile) -> str:
    html = mammoth.convert_to_html(
        _prepared(archive),
        style_map=_STYLE_MAP,
        include_embedded_style_map=False,
        convert_image=mammoth.images.img_element(lambda image: {}),
    ).value
    page = LexborHTMLParser(html)
    for image in page.css("img[alt]"):
        image.replace_with(f"[Image: {image.attributes['alt']}]")
    for link in page.css('a[href^="#"][href*="-ref-"]'):  # from a note back to its place
        link.decompose()
    return "\n\n".join(filter(None, [Writer("").write(tree_of(page)), *_margins(archive)]))


def _prepared(archive: ZipFile) -> BytesIO:
    """A copy of the file's XML, in which equations and numbers are text."""
    names = [name for name in archive.namelist() if name.endswith((".xml", ".rels"))]
    tables = (f"word/{name}.xml" for name in ("numbering", "styles"))
    numbering = Numbering(*(_parsed(archive, name) for name in tables if name in names))
    with ZipFile(buffer := BytesIO(), "w") as copy:
        for name in dict.fromkeys(names):
            if _TEXT_PART.fullmatch(name):
                root = _parsed(archive, name)
                _spell_out(root, numbering)
                copy.writestr(name, etree.tostring(root))
            else:
                copy.writestr(name, archive.read(name))
    return buffer


def _spell_out(root: Any, numbering: Numbering) -> None:
    w = f"{{{etree.QName(root).namespace}}}"

    def run_of(text: str) -> Any:
        run = etree.Element(f"{w}r")
        etree.SubElement(run, f"{w}t").text = text
        return run

    for equation in list(root.iter("{*}oMath")):
        whole = next(equation.iterancestors("{*}oMathPara"), None)
        (equation if whole is None else whole).addprevious(run_of(f"${tex(equation)}$"))
    for paragraph in list(root.iter(f"{w}p")):
        if label := numbering.next_label(paragraph):
            properties = paragraph.find(f"{w}pPr")
            properties.addnext(run_of(f"{label} "))
            # List 0 is no list, so that mammoth adds no number of its own.
            etree.strip_elements(properties, f"{w}numPr")
            in_list = etree.SubElement(properties, f"{w}numPr")
            for tag in ("ilvl", "numId"):
                etree.SubElement(in_list, w + tag, {f"{w}val": "0"})


def _margins(archive: ZipFile) -> list[str]:
    """Each distinct header and footer, once."""
    found = []
    for part in filter(None, map(_MARGIN_PART.fullmatch, sorted(archive.namelist()))):
        pieces = _parsed(archive, part[0]).iter("{*}p", "{*}tab", "{*}br", "{*}t")
        if words := "".join(piece.text or " " for piece in pieces).split():
            found.append(f"[{part[1].title()}] {' '.join(words)}")
    return list(dict.fromkeys(found))


def _parsed(archive: ZipFile, name: str) -> Any:
    return etree.fromstring(archive.read(name))
