"""The text that stands for a chart, a diagram, a picture or an embedded object."""

from collections import defaultdict

from toolcrib.documents.markup import markdown_table
from toolcrib.documents.office.numbers import formatted
from toolcrib.documents.office.package import Package, Xml, is_on, words_of


def drawings_of(package: Package, sheet: str) -> list[str]:
    parts = package.related(sheet, "drawing")
    return [describe(package, p, shape) for p in parts for shape in package.xml(p).findall("*")]


def describe(package: Package, part: str, shape: Xml) -> str:
    if (chart := shape.find(".//{*}chart")) is not None:
        return _chart(package.xml(package.target(part, chart)))
    names: Xml = next(shape.iter("{*}docPr", "{*}cNvPr"), {})
    label = names.get("descr") or names.get("title") or ""
    if (diagram := shape.find(".//{*}relIds")) is not None:
        kind, label = "Diagram", _diagram(package.xml(package.target(part, diagram, "dm")))
    elif next(shape.iter("{*}oleObj", "{*}OLEObject"), None) is not None:
        kind = "Embedded object"
    elif (art := shape.find(".//{*}textpath[@string]")) is not None:  # WordArt, or a watermark
        kind, label = "Drawing", art.get("string")
    elif words := words_of(shape):
        kind, label = "Text box", words
    else:
        kind = "Drawing" if next(shape.iter("{*}blip", "{*}imagedata"), None) is None else "Image"
    return f"[{kind}: {' '.join(label.split())}]" if label else f"[{kind}]"


def _diagram(root: Xml) -> str:
    """SmartArt's words in the order shown, with what is under each in brackets."""
    words = {point.get("modelId", point): words_of(point) for point in root.iter("{*}pt")}
    links = [link for link in root.iter("{*}cxn") if link.get("type", "parOf") == "parOf"]
    children = defaultdict(list)
    for link in sorted(links, key=lambda link: int(link.get("srcOrd", 0))):
        children[link.get("srcId")].append(link.get("destId"))

    def outline(point: str) -> str:
        own = words.pop(point, "")
        under = "; ".join(filter(None, map(outline, children.pop(point, ()))))
        return f"{own} ({under})" if own and under else own or under

    lower = {link.get("destId") for link in links}
    return "; ".join(filter(None, map(outline, sorted(words, key=lower.__contains__))))


def _chart(root: Xml) -> str:
    """Its titles, and a table with a row for each category or x, and a column for each series."""
    titles = "; ".join(filter(None, map(words_of, root.iter("{*}title"))))
    is_1904 = is_on(root.find("{*}date1904"))
    names: list[str] = []
    rows: dict[tuple[int, str], dict[int, str]] = defaultdict(dict)
    for series in root.iter("{*}ser"):
        name = series.findtext("{*}tx//{*}v") or f"Series {len(names) + 1}"
        labels = {}
        for axis in series.iterchildren("{*}cat", "{*}xVal"):
            labels = _points(axis, is_1904)
        for axis in series.iterchildren("{*}val", "{*}yVal", "{*}bubbleSize"):
            for at, value in _points(axis, is_1904).items():
                rows[at, labels.get(at, str(at + 1))][len(names)] = value
            names.append(f"{name} (size)" if axis.tag.endswith("Size") else name)
    cells = ([key[1], *(rows[key].get(x, "") for x in range(len(names)))] for key in sorted(rows))
    sources = ", ".join(each.text or "" for each in root.iterfind(".//{*}ser//{*}f"))
    unread = f"(Its data is in {sources}.)" if sources else "(Its data cannot be read.)"
    table = markdown_table([["", *names], *cells]) if rows else unread
    return f"[Chart: {titles}]\n{table}\n" if titles else f"[Chart]\n{table}\n"


def _points(axis: Xml, is_1904: bool) -> dict[int, str]:
    """The values of an axis by their index. Labels on several levels are joined, outer first."""
    points: dict[int, str] = {}
    for point in axis.iter("{*}pt"):
        at, text = int(point.get("idx", 0)), point.findtext("{*}v") or ""
        points[at] = f"{text} / {points[at]}" if at in points else text
    if code := axis.findtext(".//{*}formatCode"):
        numbers = {at: (text, code) for at, text in points.items()}
        points |= zip(numbers, formatted(list(numbers.values()), is_1904), strict=True)
    return points
