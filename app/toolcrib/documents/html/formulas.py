"""Write a page's formulas into its text as TeX, in place of their markup and their pictures."""

import re
from itertools import islice

from selectolax.lexbor import LexborHTMLParser, LexborNode

# Each number in braces is a child element.
_FORMS = {
    "mfrac": r"\frac{{{0}}}{{{1}}}",
    "mroot": r"\sqrt[{1}]{{{0}}}",
    **dict.fromkeys(["msup", "mover"], "{0}^{{{1}}}"),
    **dict.fromkeys(["msub", "munder"], "{0}_{{{1}}}"),
    **dict.fromkeys(["msubsup", "munderover"], "{0}_{{{1}}}^{{{2}}}"),
}
_SILENT = ("annotation", "annotation-xml", "mphantom", "-comment", "script", "style")
_PICTURES = "img[alt]:is([class*=math], [class*=latex], [class*=equation], .tex, .math > *)"
_WRAPPERS = ("span", "div", "mjx-container", "mjx-assistive-mml")
_INVISIBLE_OPERATORS = re.compile("[\u2061-\u2064]")
_MOST_IN_A_WRAPPER = 9
_MAX_DEPTH = 50


def spell_out(page: LexborHTMLParser) -> None:
    for math in page.css("math:not(math *)"):
        _replace(_with_its_pictures(math), _source(math) or _tex(math, 0))
    for script in page.css('script[type^="math/tex"]'):  # MathJax 2, before it has run
        _replace(script, script.text())
    for picture in page.css(_PICTURES):
        _replace(picture, picture.attributes.get("alt") or "")


def _replace(node: LexborNode, tex: str) -> None:
    node.insert_before(" ".join(tex.split()))
    if node.tag == "div" or node.attributes.get("display") == "block":
        node.insert_before(" ")
    node.decompose(recursive=False)


def _with_its_pictures(math: LexborNode) -> LexborNode:
    """Sites hide the MathML, and show an image or styled spans beside it."""
    node = math
    for _ in range(3):
        if not (parent := node.parent) or parent.tag not in _WRAPPERS:
            break
        inside = list(islice(parent.iter(include_text=True), _MOST_IN_A_WRAPPER + 1))
        others = (each for each in inside if each.mem_id != node.mem_id)
        if len(inside) > _MOST_IN_A_WRAPPER or not all(map(_is_picture, others)):
            break
        node = parent
    return node


def _is_picture(node: LexborNode) -> bool:
    if not node.is_element_node:
        return not (node.text_content or "").strip()
    return node.tag in ("img", "svg", "meta") or node.attributes.get("aria-hidden") == "true"


def _source(math: LexborNode) -> str:
    annotation = math.css_first('annotation[encoding*="tex" i]:not([encoding^=text])')
    return annotation.text() if annotation else math.attributes.get("alttext") or ""


def _tex(node: LexborNode, depth: int) -> str:
    if not node.is_element_node or depth == _MAX_DEPTH:
        return _INVISIBLE_OPERATORS.sub("", node.text(separator=" ")).strip()
    children = (n for n in node.iter(include_text=True) if n.tag not in _SILENT)
    parts = [
        text for child in children if (text := _tex(child, depth + 1)) or child.is_element_node
    ]
    match node.tag:
        case tag if tag in _FORMS:
            is_binomial = node.attributes.get("linethickness") in ("0", "0px", "0pt", "0em")
            form = r"{{{0} \atop {1}}}" if is_binomial else _FORMS[tag]
            return form.format(*parts, "", "", "")
        case "msqrt":
            return rf"\sqrt{{{_joined(parts)}}}"
        case "mfenced":
            return f"({', '.join(parts)})"
        case "mtable":
            return r"\begin{matrix}" + r" \\ ".join(parts) + r"\end{matrix}"
        case "mtr" | "mlabeledtr":
            return " & ".join(parts)
    return _joined(parts)


def _joined(parts: list[str]) -> str:
    """With a space wherever two names or numbers would else read as one."""
    pieces = [""]
    for part in filter(None, parts):
        pieces += [" ", part] if pieces[-1][-1:].isalnum() and part[0].isalnum() else [part]
    return "".join(pieces)
