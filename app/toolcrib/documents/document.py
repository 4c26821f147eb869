"""What the reader makes of a page or a file."""

from collections.abc import Sequence
from dataclasses import dataclass

from toolcrib.toolkit.result import File


@dataclass(frozen=True)
class Document:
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
    link: str = ""
    """The Link header of a download that is no HTML page."""
