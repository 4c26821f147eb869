"""The parts of a long page that an agent asks for: by offset, by words, or by the URL's fragment.

A page is scanned with `regex`, which unlike `re` can release the GIL meanwhile.
"""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any

import regex

from toolcrib.core.limits import head, page
from toolcrib.search.passages import spans

ANSWER_CHARS = 4000
PASSAGE_BYTES = 900
MAX_WORDS = 12

# A code block is matched whole, so that the comments in it are not taken for headings.
_HEADING = r"(?ms)^(?:(`{3,}).*?(?:\n\1$|\Z)|(#{1,6} [^\n]*|\[Page \d+[^\n]*))"
_WORD = re.compile(r"\w++(?:[.,/-]\w++)*+")
# Thai, Chinese and Japanese put no spaces between words, and neither does minified JSON.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_COUNTED_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\s{_UNSPACED}]{{1,200}}")


def excerpt(text: str, offset: int, *, words: int, room: int) -> tuple[str, int | None]:
    """The text from `offset`, and where the rest begins. `room` counts characters of JSON."""
    part = head(text[offset : offset + room], room)
    if too_many := next(islice(_COUNTED_WORD.finditer(part), words, None), None):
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


def section_end(text: str, start: int) -> int:
    """Where the next heading of the same or a higher level begins."""
    own = None
    for at, heading in _headings(text, start):
        level = _level(heading)
        if at == start:
            own = level
        elif own is None or level <= own:
            return at
    return len(text)


def find(text: str, query: str, start: int = 0) -> tuple[list[dict[str, Any]], int]:
    """The best passages from `start` on that fit in an answer, and how many match.

    A passage scores for each word that it or its headings have, and more for a rare word. The whole
    query counts as a word too.
    """
    paths = dict(_split(text, start))
    starts, headings = list(paths), list(paths.values())
    ends, distinct = [*starts[1:], len(text)], set(headings)
    scores: dict[int, float] = defaultdict(float)
    for pattern in _patterns(query):
        hits, at = set(), start
        while found := pattern.search(text, at, concurrent=True):
            hits.add(index := bisect_right(starts, found.start()) - 1)
            at = max(ends[index], found.end())
            ends[index] = min(at, ends[index] + PASSAGE_BYTES)  # A match is not cut in two.
        named = {heading for heading in distinct if pattern.search(heading, concurrent=False)}
        under = {index for index, heading in enumerate(headings) if heading in named}
        rarity = math.log(1 + len(starts) / max(len(hits | under), 1))
        for index in hits | under:
            scores[index] += rarity * ((index in hits) + (index in under))
    enough = max(scores.values(), default=0) / 2
    best = sorted((i for i in scores if scores[i] > enough), key=lambda i: (-scores[i], i))
    passages = [
        {"offset": starts[i], "heading": headings[i], "text": text[starts[i] : ends[i]].rstrip()}
        for i in best[:50]
    ]
    return page(passages, ANSWER_CHARS), len(best)


def _patterns(query: str) -> list[regex.Pattern[str]]:
    """The query as it stands, and each word: whole, and as the start of a longer one."""
    words = list(dict.fromkeys(_WORD.findall(query)))[:MAX_WORDS]
    sources = [r"\s+".join(map(re.escape, query.split()))] if words != [query.strip()] else []
    for word in words:
        # Chinese and Thai put no spaces between words.
        opening = r"(?<![^\W_])" if word[0] < "\u0e00" else ""
        sources += [opening + re.escape(word), opening + re.escape(word) + r"\b"]
    return [regex.compile(source, regex.IGNORECASE, cache_pattern=False) for source in sources]


def _split(text: str, start: int) -> Iterator[tuple[int, str]]:
    """Where each passage starts, and the headings that it stands under."""
    above: list[str] = []
    for (at, heading), (end, _) in pairwise([(0, ""), *_headings(text, 0), (len(text), "")]):
        above = [*(each for each in above if 0 < _level(each) < _level(heading)), heading]
        path = " > ".join(each.lstrip("# ")[:100] for each in above)
        yield from ((at, path) for at, _ in spans(text, max(at, start), end, PASSAGE_BYTES))


def _level(heading: str) -> int:
    return len(heading) - len(heading.lstrip("#"))


def _headings(text: str, start: int) -> list[tuple[int, str]]:
    matches = regex.finditer(_HEADING, text, pos=start, concurrent=True)
    return [(found.start(), found[2]) for found in matches if found[2]]
