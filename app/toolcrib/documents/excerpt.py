"""Cut a page's text into parts that join up again."""

import re
from itertools import islice

from toolcrib.core.limits import head

# Thai, Chinese and Japanese put no spaces between words, and neither does minified JSON.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\s{_UNSPACED}]{{1,200}}")


def excerpt(text: str, offset: int, *, words: int, room: int) -> tuple[str, int | None]:
    """The text from `offset`, and where the rest begins. `room` counts characters of JSON."""
    part = head(text[offset : offset + room], room)
    if too_many := next(islice(_WORD.finditer(part), words, None), None):
        part = part[: too_many.start()]
    if offset + len(part) >= len(text):
        return part, None
    # Not in the middle of a word, where there is a space near.
    if (space := max(part.rfind(" "), part.rfind("\n"))) > max(len(part) - 100, 0):
        part = part[: space + 1]
    return part, offset + len(part)


def even_share(sizes: list[int], room: int) -> int:
    """Max-min fair share: the largest cap on each size with which they all fit in `room`."""
    for count, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - count)):
            return share
        room -= size
    return max(sizes, default=0)
