"""The numbers that Word puts before list items, clauses and headings, which no file holds.

anydoc counts each list by itself, where Word counts on through all the lists of one scheme.
"""

import re
from collections import defaultdict

from toolcrib.documents.office.package import Xml, attribute

_ROMAN = "m:1000 cm:900 d:500 cd:400 c:100 xc:90 l:50 xl:40 x:10 ix:9 v:5 iv:4 i:1"


class Numbering:
    """Counts paragraphs, given in the document's order, by `numbering.xml` and `styles.xml`."""

    def __init__(self, *parts: Xml) -> None:
        def by_id(tag: str, key: str) -> dict[str, Xml]:
            return {attribute(e, key): e for part in parts for e in part.iterfind(f"{{*}}{tag}")}

        self._lists = by_id("num", "numId")
        self._schemes = by_id("abstractNum", "abstractNumId")
        self._styles = by_id("style", "styleId")
        # Lists that share a scheme count on from each other, unless one says where it starts.
        self._counts: dict[str, dict[int, int]] = defaultdict(dict)
        self._begun: set[tuple[str, int]] = set()

    def next_label(self, paragraph: Xml) -> str:
        """Such as `2.1` or `(b)`. Empty for a bullet, and for a paragraph in no list."""
        list_id, depth = self._inherited(paragraph, "numId"), self._inherited(paragraph, "ilvl")
        if list_id not in self._lists:
            return ""
        own, depth = self._lists[list_id], depth or "0"
        scheme_id = _value(own, "abstractNumId")
        definitions = [e for e in (self._schemes.get(scheme_id), own) if e is not None]
        levels = {attribute(e, "ilvl"): e for each in definitions for e in each.iter("{*}lvl")}
        if depth not in levels or not depth.isdecimal():
            return ""
        counts, at = self._counts[scheme_id], int(depth)

        def start(level: int) -> int:
            return int(_value(levels.get(str(level)), "start") or 0)

        counts[at] = counts[at] + 1 if at in counts else start(at)
        if (list_id, at) not in self._begun:
            self._begun.add((list_id, at))
            for override in own.iterfind("{*}lvlOverride"):
                if attribute(override, "ilvl") == depth and (
                    first := _value(override, "startOverride")
                ):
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

    def _inherited(self, paragraph: Xml, name: str) -> str:
        """From the paragraph, or else from its style and those that it is based on."""
        element, style = paragraph, _value(paragraph, "pPr/{*}pStyle")
        for _ in range(10):
            if element is None or (found := _value(element, f"pPr/{{*}}numPr/{{*}}{name}")):
                break
            element = self._styles.get(style)
            style = _value(element, "basedOn")
        return found


def spelled(number: int, style: str) -> str:
    """In a style such as `upperRoman`, or anydoc's `lower_alpha`."""
    text = f"{number:02}" if style == "decimalZero" else str(number)
    if style.endswith(("Letter", "alpha")) and 0 < number < 800:
        text = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif style.endswith(("Roman", "roman")) and 0 < number < 4000:
        text = ""
        for letters, worth in (pair.split(":") for pair in _ROMAN.split()):
            times, number = divmod(number, int(worth))
            text += letters * times
    return text.upper() if style.startswith("upper") else text


def _value(element: Xml, path: str) -> str:
    return "" if element is None else attribute(element.find(f"{{*}}{path}"), "val")
