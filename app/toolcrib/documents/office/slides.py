"""A PowerPoint file as Markdown: each slide's text, tables, chart data and notes."""

from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import zip_longest
from typing import Any

from pptx import Presentation
from pptx.shapes.group import GroupShape
from pptx.shapes.picture import Picture

from toolcrib.documents.tables import markdown_table


def read(body: bytes) -> str:
    blocks = []
    for number, slide in enumerate(Presentation(BytesIO(body)).slides, 1):
        title = slide.shapes.title
        heading = " ".join(title.text.split()) if title and title.has_text_frame else ""
        blocks.append(f"## Slide {number}: {heading}".removesuffix(": "))
        blocks += _blocks(shape for shape in slide.shapes if not (heading and shape == title))
        notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        if notes and (text := _text(notes)):
            blocks.append(f"Notes: {text}")
    return "\n\n".join(filter(None, blocks))


def _blocks(shapes: Iterable[Any]) -> Iterator[str]:
    """In reading order: from the top, and then from the left."""
    for shape in sorted(shapes, key=lambda shape: (shape.top or 0, shape.left or 0)):
        if isinstance(shape, GroupShape):
            yield from _blocks(shape.shapes)
        elif isinstance(shape, Picture):
            described = "".join(shape.element.xpath("./*/p:cNvPr/@descr"))
            yield f"[Image: {' '.join((described or shape.name).split())}]"
        elif shape.has_text_frame:
            yield _text(shape.text_frame)
        elif getattr(shape, "has_table", False):
            yield markdown_table([cell.text for cell in row.cells] for row in shape.table.rows)
        elif getattr(shape, "has_chart", False):
            yield from _chart(shape.chart)


def _text(frame: Any) -> str:
    lines = ("  " * p.level + p.text.replace("\v", "\n") for p in frame.paragraphs if p.text)
    return "\n".join(lines).strip()


def _chart(chart: Any) -> Iterator[str]:
    title = _text(chart.chart_title.text_frame) if chart.has_title else ""
    yield f"Chart: {title}".removesuffix(": ")
    try:
        for plot in chart.plots:
            labels = [" / ".join(levels) for levels in plot.categories.flattened_labels]
            columns = [["", *labels], *([each.name, *each.values] for each in plot.series)]
            yield markdown_table(list(map(_value, row)) for row in zip_longest(*columns))
    except (ValueError, NotImplementedError):  # python-pptx does not know every type of chart.
        yield "(Its data cannot be read.)"


def _value(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value or "")
