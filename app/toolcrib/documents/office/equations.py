"""Word's equations (OMML) as TeX. Symbols stay as the Unicode characters that they are."""

from collections import defaultdict
from typing import Any

from lxml import etree

# Each name in braces is a child element.
_FORMS = {
    "f": r"\frac{{{num}}}{{{den}}}",
    "sSup": "{e}^{{{sup}}}",
    "sSub": "{e}_{{{sub}}}",
    "sSubSup": "{e}_{{{sub}}}^{{{sup}}}",
    "sPre": "_{{{sub}}}^{{{sup}}}{e}",
    "rad": r"\sqrt[{deg}]{{{e}}}",
    "nary": "_{{{sub}}}^{{{sup}}} {e}",
    "func": "{fName} {e}",
    "limLow": "{e}_{{{lim}}}",
    "limUpp": "{e}^{{{lim}}}",
    "bar": r"\overline{{{e}}}",
}


def tex(element: Any) -> str:
    tag = _tag(element)
    if tag == "t":
        return element.text or ""
    children = [(_tag(child), tex(child)) for child in element.iterchildren(etree.Element)]
    texts = [text for name, text in children if not name.endswith("Pr")]

    def option(name: str, default: str) -> str:
        found = element.find(f"{{*}}{tag}Pr/{{*}}{name}")
        return default if found is None else "".join(found.values())

    if tag in _FORMS:
        text = _FORMS[tag].format_map(defaultdict(str, children))
        for empty in ("_{}", "^{}"):
            text = text.replace(empty, "")
        if tag == "f" and option("type", "") == "noBar":
            return text.replace(r"\frac", r"\genfrac{}{}{0pt}{}", 1)
        return option("chr", "∫") + text if tag == "nary" else text.replace(r"\sqrt[]", r"\sqrt")
    match tag:
        case "d":
            return option("begChr", "(") + option("sepChr", "|").join(texts) + option("endChr", ")")
        case "acc":
            return "".join(texts) + option("chr", "\u0302")
        case "m" | "eqArr":
            return r"\begin{matrix}" + r" \\ ".join(texts) + r"\end{matrix}"
        case "mr":
            return " & ".join(texts)
        case "del":
            return ""
    return "".join(texts)


def _tag(element: Any) -> str:
    return str(etree.QName(element).localname)
