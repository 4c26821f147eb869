"""The whole values in a text or a result: addresses, URLs, ids, names and short phrases."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple
from urllib.parse import unquote

from toolcrib.core.limits import RESULT_CHARS, is_surely_longer

VALUE_CHARS = 2000
PHRASE_WORDS = 12
MAX_VALUES = 1000
"""How many may be looked up in the conversation at once."""
IDENTIFIERS = 5000
"""How many are taken from one text or result."""
_CANDIDATES_A_VALUE = 10
"""Bounds the search for distinct values in a text that repeats itself."""

_CJK = "\u3040-\u30ff\u3400-\u9fff"
_QUOTES = "'*\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}"
_BREAK = r"""\s<>"`|“”„«»\u3000-\u303f\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"""
_TOKEN = re.compile(
    rf"""
    # A URL keeps its commas and paired brackets, so nothing in it is a value of its own.
    (?:[A-Za-z][A-Za-z0-9+.-]{{0,30}}://|www\.)
        (?:[^{_BREAK}()\[\]]++|\([^{_BREAK}()]{{0,200}}\)|\[[^{_BREAK}\[\]]{{0,200}}\])++
    # These scripts put no space around an address.
    | [{_CJK}]++
    | [^{_BREAK}{_CJK}{_QUOTES}()\[\]{{}},;](?:[^{_BREAK}{_CJK}()\[\]{{}},;]++|(?<=\d),(?=\d))*+
    """,
    re.VERBOSE,
)
_ENDING = re.compile(rf"(?:['\N{{RIGHT SINGLE QUOTATION MARK}}]s)?[.,;:!?…{_QUOTES}]{{0,8}}$")
_AROUND_A_CUT = re.compile(r"(?<!\S)\S*+\n\[truncated: [^\n]*\]\n\S*")
_SCHEME = re.compile(r"(?i)^(?:[a-z][a-z0-9+.-]{0,30}://|mailto:)?(?:www\.)?")
_ADDRESS = re.compile(r"[^\s@/:]+@[^\s@/:]+")


class _Token(NamedTuple):
    line_number: int
    line: str
    start: int
    bare_end: int
    """Its end, without the punctuation that follows it."""
    end: int


def as_value(item: Any) -> str | None:
    """The form in which a value is compared. Only a mail address's ASCII case is ignored."""
    if isinstance(item, bool) or not isinstance(item, str | int | float):
        return None
    text = str(int(item) if isinstance(item, float) and item.is_integer() else item)
    if not 0 < len(text) <= VALUE_CHARS:
        return None
    return text.lower() if text.isascii() and "@" in text and _ADDRESS.fullmatch(text) else text


def values_in(texts: list[str], most_phrases: int) -> list[str]:
    """Each text, its identifiers, and then its words and phrases, the shortest first."""
    tokens = _tokens(texts)
    leading = list(islice(tokens, _CANDIDATES_A_VALUE * most_phrases))
    identifiers = (form for token in chain(leading, tokens) for form in _identifiers(token))
    phrases = (
        first.line[first.start : last.bare_end]
        for more in range(PHRASE_WORDS)
        for first, last in zip(leading, leading[more:], strict=False)
        if first.line_number == last.line_number
    )
    whole = chain((text.strip() for text in texts), identifiers)
    return list(dict.fromkeys([*_first(whole, IDENTIFIERS), *_first(phrases, most_phrases)]))


def identifiers_in(text: str) -> Iterator[str]:
    """The tokens of a text that are no plain words, as `values_in` would give them."""
    return (form for token in _tokens([text]) for form in islice(_identifiers(token), 1))


def new_values(result: Any, arguments: dict[str, Any], most_phrases: int) -> list[str]:
    """The values in a result, less those that the call's own arguments could have put there."""
    if is_surely_longer(arguments, RESULT_CHARS):
        return []
    texts = [_AROUND_A_CUT.sub("\n", text) for text in _texts(result, keys=True)]
    if texts:
        # The agent chooses where a page starts and ends, so it could cut a value to its liking.
        text = max(texts, key=len)
        page = re.sub(r"^\S+", "", text) if arguments.get("offset") else text
        if isinstance(result, dict) and (result.get("next_offset") or result.get("truncated")):
            page = re.sub(r"(?<!\S)\S++\Z", "", page)
        texts = [page if each == text else each for each in texts]
    given = " ".join("".join(map(_letters, _texts(arguments, keys))) for keys in (False, True))
    found = values_in(texts, most_phrases)
    return [value for value in found if _letters(_SCHEME.sub("", value)) not in given]


def _texts(value: Any, keys: bool) -> Iterator[str]:
    """Every string and number in a JSON value, in order, with or without its objects' keys."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):  # mounted servers give their JSON as text
            value = json.loads(value)
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            waiting += reversed([*chain(*item.items())] if keys else item.values())
        elif isinstance(item, list):
            waiting += reversed([*item])
        elif isinstance(item, str) and item.startswith(("{", "[")) and item is not value:
            yield from _texts(item, keys)
        elif text := item if isinstance(item, str) else as_value(item):
            yield text


def _tokens(texts: Iterable[str]) -> Iterator[_Token]:
    lines = (line for text in texts for line in text.splitlines() if line)
    for number, line in enumerate(lines):
        for token in _TOKEN.finditer(line):
            start, end = token.span()
            is_bare = line[end - 1].isalnum() and line[end - 1] != "s"
            ending = None if is_bare else _ENDING.search(line, max(start + 1, end - 10), end)
            yield _Token(number, line, start, ending.start() if ending else end, end)


def _identifiers(token: _Token) -> Iterator[str]:
    """The token, unless it is a plain word. A URL counts with and without a final dot."""
    if not (bare := token.line[token.start : token.bare_end]).isalpha():
        yield bare.removeprefix("mailto:")
        if "://" in bare:
            yield token.line[token.start : token.end]


def _first(texts: Iterable[str], most: int) -> list[str]:
    """The first `most` distinct values among these texts."""
    found: dict[str, None] = {}
    for text in islice(texts, _CANDIDATES_A_VALUE * most):
        if value := as_value(text):
            found[value] = None
            if len(found) == most:
                break
    return list(found)


def _letters(text: str) -> str:
    """What stays of a text when a tool changes its case, escapes, accents or punctuation."""
    plain = unicodedata.normalize("NFKD", unquote(unquote(text))).casefold()
    return re.sub(r"[\W_]+", "", plain)
