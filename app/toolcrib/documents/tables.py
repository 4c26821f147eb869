"""Write rows of text as a Markdown table."""

from collections.abc import Iterable, Sequence


def markdown_table(rows: Iterable[Sequence[str]]) -> str:
    """The first row is the header. Rows and columns that are wholly empty are left out."""
    filled = [row for row in rows if any(row)]
    columns = sorted({x for row in filled for x, text in enumerate(row) if text})
    lines = [[_cell(row[x]) if x < len(row) else "" for x in columns] for row in filled]
    if lines:
        lines.insert(1, ["---"] * len(columns))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")
