"""Write what anydoc reads as Markdown.

Its own Markdown leaves merged cells blank, and has emphasis and escapes that hide words from a
search. `to_document` has no OCR, so nothing leaves the machine.
"""

from collections.abc import Iterable
from itertools import groupby
from textwrap import indent

import anydoc

from toolcrib.documents.markup import covered, markdown_table, padded, struck

_ROMAN = "m:1000 cm:900 d:500 cd:400 c:100 xc:90 l:50 xl:40 x:10 ix:9 v:5 iv:4 i:1"


def read(body: bytes, format: anydoc.Format) -> str:
    document = anydoc.to_document(body, format)
    notes = [f"[^{note.id}]: {text}" for note in document.notes if (text := write(note.blocks))]
    return "\n\n".join([write(document.blocks), *notes])


def write(blocks: Iterable[anydoc.Block] | None, between: str = "\n\n") -> str:
    return between.join(filter(None, map(_block, blocks or ())))


def _block(block: anydoc.Block) -> str:
    match block.kind:
        case "heading":
            return f"{'#' * (block.level or 1)} {' '.join(_line(block.content).split())}"
        case "list" if block.list:
            return _list(block.list)
        case "table" if block.table:
            return markdown_table(rows_of(block.table))
        case "block_quote":
            return indent(write(block.blocks, "\n"), "> ")
        case "code_block":
            return f"```\n{block.text}\n```"
        case "math":
            return f"${block.text}$"
    return _line(block.content).strip()


def rows_of(table: anydoc.Table) -> list[list[str]]:
    rows: list[list[str]] = []
    for y, slots in enumerate(table.grid):
        rows.append(row := [])
        for x, slot in enumerate(slots):
            if slot.cell:
                row.append(write(slot.cell.blocks))
            else:
                top, left = slot.origin_row or 0, slot.origin_col or 0
                row.append(covered(rows[top][left], is_below=y > top and x == left))
    return rows


def _list(items: anydoc.List) -> str:
    lines = []
    for number, item in enumerate(items.items, items.start):
        usual = "-" if items.marker == "bullet" else f"{spelled(number, items.marker)}."
        label = item.marker_label or usual
        text = indent(write(item.blocks, "\n"), " " * (len(label) + 1))
        lines.append(f"{label} {text.lstrip()}")
    return "\n".join(lines)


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


def _line(inlines: list[anydoc.Inline] | None) -> str:
    runs = groupby(inlines or (), lambda inline: inline.style and inline.style.strike)
    texts = ((is_struck, "".join(map(_inline, run))) for is_struck, run in runs)
    return "".join(struck(text) if is_struck else text for is_struck, text in texts)


def _inline(inline: anydoc.Inline) -> str:
    match inline.kind:
        case "link" if inline.target and inline.target.kind != "anchor":
            text = _line(inline.content)
            return padded(text, f"[{text.strip()}]({inline.target.value})")
        case "note_ref":
            return f"[^{inline.note_id}]"
        case "line_break":
            return "\n"
        case "math":
            return f"${inline.text}$"
        case "checkbox":
            return " [x] " if inline.checked else " [ ] "
    return inline.text or inline.alt or _line(inline.content)
