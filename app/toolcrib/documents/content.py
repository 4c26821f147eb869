"""What the reader is asked for, and what it makes of a page or a file."""

from collections.abc import Sequence
from dataclasses import dataclass

from toolcrib.core.errors import ToolError
from toolcrib.toolkit.result import File

# A small page can unfold: a long base URL is part of every link.
MAX_CHARS = 25_000_000
NO_TEXT = "The page has no text. It may need JavaScript, or be a scan."


@dataclass(frozen=True)
class Selection:
    """The part of a file that is wanted. By default, all of it."""

    page: int = 0
    """Of a PDF or a TIFF, to show as an image."""
    sheet: str = ""
    range: str = ""

    def has_sheet(self, name: str) -> bool:
        """A range may name its sheet, as in a formula."""
        wanted = self.range.rpartition("!")[0].strip("'") or self.sheet
        return wanted.casefold() in ("", name.casefold())

    def check(self, *, has_pages: bool = False) -> None:
        """Refuse what a file that is no workbook does not have."""
        if self.sheet or self.range:
            raise ToolError("INVALID_ARGUMENTS", "Only a workbook has a sheet and a range.")
        if self.page > 1 and not has_pages:
            raise ToolError("INVALID_ARGUMENTS", "Only a PDF or a TIFF has pages. Give offset.")


WHOLE = Selection()


@dataclass(frozen=True)
class Content:
    text: str = ""
    """Markdown. Empty for an image, and for a scan."""
    title: str = ""
    url: str = ""
    """Where it came from, after any redirects."""
    image: File | None = None
    """Scaled for a model."""
    blank_pages: Sequence[int] = ()
    """The pages of a PDF that have no text, from 1."""
    target: int | None = None
    """Where in the text the URL's fragment points."""
    redirect: str | None = None
    """Where the page's `<meta http-equiv="refresh">` leads."""
    is_html: bool = False
    needs_scripts: bool = False
    """Whether it is a page with scripts, and with next to no text of its own."""
    warnings: Sequence[str] = ()
    link: str = ""
    """The Link header of a download that is no HTML page."""
    guessed_encoding: str | None = None
    """Of a text that is not UTF-8, and does not say what it is."""
