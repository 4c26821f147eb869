"""How every reader writes tables, merged cells, symbols, and raised or lowered text."""

import re
from collections.abc import Iterable, Sequence

MERGED = "(merged)"
"""Stands in a cell that another covers, where a blank would say that there is no value."""
INDEX_SIGNS = {"sup": "^", "sub": "_"}

# Ordinals, marks and references in brackets cannot be misread, and so need no sign.
_NO_INDEX = re.compile(r"st|nd|rd|th|er?|re|ème|TM|\[.*|[^\w+−-]*")
# What these fonts draw for each character of the first string.
_SYMBOLS = {
    "Symbol": (
        "abcdefghijklmnopqrstuvwxyzDFGLPQSWXY£³±´¸¹»°®¬Ö·¥-",
        "αβχδεφγηιϕκλμνοπθρστυϖωξψζΔΦΓΛΠΘΣΩΞΨ≤≥±×÷≠≈°→←√•∞−",
    ),
    "Wingdings": ("¨opqrþýxüûàèßçJLln§", "☐☐☐☐☐☑☒☒✓✗→→←←☺☹●■▪"),
    "Wingdings 2": ("£OPQRST", "☐✗✓☒☑☒☒"),
    "Webdings": ("acr", "✓☐✗"),
    "Marlett": ("abr", "✓✓✗"),
}


def markdown_table(rows: Iterable[Sequence[str]]) -> str:
    """The first row is the header. Rows and columns that hold nothing are left out."""
    filled = [row for row in rows if any(text not in ("", MERGED) for text in row)]
    columns = sorted({x for row in filled for x, text in enumerate(row) if text and text != MERGED})
    lines = [[_cell(row[x]) if x < len(row) else "" for x in columns] for row in filled]
    if lines:
        lines.insert(1, ["---"] * len(columns))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def covered(origin: str, *, is_below: bool) -> str:
    """The text of a cell that a merged one covers. Each row repeats a short value."""
    return f"{origin} {MERGED}" if is_below and 0 < len(origin) < 100 else MERGED


def index(kind: str, text: str) -> str:
    """A `sup` or a `sub` as in TeX, or 10² would read as 102."""
    if _NO_INDEX.fullmatch(inner := text.strip()):
        return text
    is_simple = len(inner) == 1 or inner.lstrip("-−").isdecimal()
    return padded(text, INDEX_SIGNS[kind] + (inner if is_simple else f"{{{inner}}}"))


def as_drawn(font: str | None, text: str) -> str:
    """What a symbol font shows: "m" in Symbol is "μ", and "ü" in Wingdings a tick."""
    if font not in _SYMBOLS:
        return text
    signs = dict(zip(*_SYMBOLS[font], strict=True))

    def sign(found: re.Match[str]) -> str:
        char = chr(ord(found[0]) % 256)  # Office also stores them from U+F000.
        is_plain = char == " " or (font == "Symbol" and char.isascii())
        return signs.get(char, char if is_plain else "[Symbol]")

    return re.sub("[!-\xff\uf020-\uf0ff]", sign, text)


def struck(text: str) -> str:
    """Crossed out: an old price is not the price."""
    return padded(text, f"~~{text.strip()}~~") if text.strip() else text


def padded(original: str, markup: str) -> str:
    """The markup, with the spaces that stood at the ends of the text that it replaces."""
    return " " * original[:1].isspace() + markup + " " * original[-1:].isspace()


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")
