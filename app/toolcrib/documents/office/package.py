"""The XML parts of an Office file, and the links between them.

Names are matched in any namespace, since the usual and the strict formats differ only in that.
"""

import posixpath
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from io import BytesIO
from itertools import groupby
from typing import Any
from urllib.parse import unquote
from zipfile import ZipFile

from lxml import etree

from toolcrib.documents.markup import INDEX_SIGNS, index, padded

Xml = Any
"""An element of lxml."""


class Package:
    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive
        self._names = {name.lower(): name for name in archive.namelist()}
        self._parsed: dict[str, Xml] = {}
        self.links = cache(self._links)
        self.main = next(iter(self.related("", "officeDocument")), "")

    def xml(self, part: str) -> Xml:
        """A part's root, which is empty if the part is missing. `saved` keeps changes to it."""
        if self._names.get(part.lower()) != part:
            return etree.Element("missing")
        if part not in self._parsed:
            self._parsed[part] = etree.fromstring(self.archive.read(part))
        return self._parsed[part]

    def stream(self, part: str, tag: str) -> Any:
        """lxml's `iterparse` of a large part, which yields each such element as it ends."""
        return etree.iterparse(self.archive.open(part), tag=f"{{*}}{tag}", remove_comments=True)

    def related(self, part: str, *kinds: str) -> list[str]:
        """The parts of these kinds, such as `styles`, to which a part links."""
        links = self.links(part).values()
        return [target for kind, target in links if kind in kinds and target.lower() in self._names]

    def first(self, part: str, kind: str) -> Xml:
        return self.xml(next(iter(self.related(part, kind)), ""))

    def target(self, part: str, element: Xml, name: str = "id") -> str:
        """The part or URL that an element's `r:id` names."""
        return self.links(part).get(attribute(element, name), ("", ""))[1]

    def saved(self) -> bytes:
        """The file with its changes, and without its pictures and other media."""
        parts = (name for name in self._names.values() if name.endswith((".xml", ".rels")))
        tree, read = self._parsed, self.archive.read
        return zipped({n: etree.tostring(tree[n]) if n in tree else read(n) for n in parts})

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        folder, name = posixpath.split(part)
        links = {}
        for link in self.xml(posixpath.join(folder, "_rels", f"{name}.rels")).iter("{*}*"):
            target = link.get("Target", "")
            if link.get("TargetMode") != "External":
                path = posixpath.normpath(posixpath.join("/", folder, unquote(target))).lstrip("/")
                target = self._names.get(path.lower(), path)
            links[link.get("Id")] = posixpath.basename(link.get("Type", "")), target
        return links


def zipped(parts: Mapping[str, str | bytes]) -> bytes:
    with ZipFile(buffer := BytesIO(), "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def attribute(element: Xml | None, name: str) -> str:
    """An attribute that has a namespace."""
    items = () if element is None else element.items()
    return next((value for key, value in items if key.endswith(f"}}{name}")), "")


def is_on(flag: Xml | None) -> bool:
    """Whether an element such as `<w:vanish/>` is there, and not switched off."""
    return flag is not None and flag.get("val", attribute(flag, "val")) not in ("0", "false", "off")


def words_of(element: Xml) -> str:
    """All the text in an element, on one line."""
    pieces = element.iter("{*}p", "{*}tab", "{*}ptab", "{*}br", "{*}t")
    return " ".join("".join(piece.text or " " for piece in pieces).split())


def mark_runs(paragraphs: Iterable[Xml], style_of: Callable[[Xml], str]) -> None:
    """Rewrite the text of runs whose style is `sup`, `sub` or `hidden`, which anydoc ignores."""
    for paragraph in paragraphs:
        # A text box's paragraphs lie inside another, and have their own turn.
        own = (t for t in paragraph.iter("{*}t") if next(t.iterancestors("{*}p")) is paragraph)
        before = ""
        for style, group in groupby(own, lambda t: style_of(t.getparent())):
            first, *others = group
            if style:
                text = "".join(each.text or "" for each in (first, *others))
                hidden = padded(text, f"[Hidden: {text.strip()}]")
                first.text = index(style, text) if style in INDEX_SIGNS else hidden
                for each in others:
                    each.text = ""
            elif before in INDEX_SIGNS and (first.text or "")[:1].isdigit():
                first.text = f" {first.text}"
            before = style
