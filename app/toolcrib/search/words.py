"""Text as keyword search sees it: the same terms in every database, for any script."""

import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import regex
from Stemmer import Stemmer

MAX_TERM = 48
# Gentler than the textbook's 1.2 and 0.75: a longer note is seldom a wordier one.
K1, B = 0.9, 0.4

STOP_WORDS = frozenset(
    """
    a about after all also am an and any are as at be because been before being both but by can
    could did didnt do does doesnt doing dont during each for from had has have having he her here
    hers herself him himself his how i if im in into is isnt it its itself ive just me might more
    most much must my myself no nor not of on or other our ours ourselves shall she should so some
    such than that the their theirs them themselves then there these they this those to too very
    was wasnt we were what when where which while who whom whose why will with would you your yours
    yourself
    """.split()  # noqa: SIM905
)

# Scripts written without spaces, and Korean, which joins particles to its words.
_DENSE = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"[[\p{{L}}\p{{N}}]--[{_DENSE}]][[\p{{L}}\p{{N}}\p{{M}}]--[{_DENSE}]]*"
_TOKEN = regex.compile(
    rf"(?V1)(?<dense>[[{_DENSE}]--\p{{P}}]+)"
    rf"|(?<word>{_WORD})(?:[\-_./:@](?<word>{_WORD}))*"
    r"|\p{So}"
)
# Marks that people leave out when they type. In Indic scripts and Thai, marks are letters.
_OPTIONAL = regex.compile(
    r"(?<=[\p{Latin}\p{Greek}\p{Cyrillic}\p{Arabic}\p{Hebrew}])\p{Mn}+|(?!\u200b)\p{Cf}|\u0640"
)
_APOSTROPHE = regex.compile(r"(?<=\p{L})['’](?:s\b|(?=(?:t|m|d|re|ve|ll)\b))")
_UNMARKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_GRAPHEME = regex.compile(r"\X")
_SYLLABLE = regex.compile(r"[\p{Han}\p{Hangul}]")


def terms(text: str) -> list[str]:
    """What is indexed for `text`. No term holds whitespace or ASCII punctuation."""
    found: list[str] = []
    for chunk in text.split():
        found += _cached_terms(chunk) if len(chunk) <= MAX_TERM else _terms(chunk)
    return found


def query_terms(text: str) -> list[str]:
    """What is looked up for `text`: its terms without stop words, unless only those are there."""
    words = [word for chunk in text.split() for word in _words(chunk)]
    telling = [word for word in words if word not in STOP_WORDS]
    return list(dict.fromkeys(_stem(word) for word in telling or words))


def bm25(
    query_terms: Sequence[str],
    documents: Sequence[Sequence[str]],
    weights: Mapping[str, float] | None = None,
) -> list[float]:
    """Each document's score, which is 0 where no term matches. For lists that fit in memory.

    Where the documents are only a sample, `weights` gives each term's rarity in the whole.
    """
    average = sum(map(len, documents)) / max(len(documents), 1)
    scores = [0.0] * len(documents)
    for term in dict.fromkeys(query_terms):
        hits = [index for index, document in enumerate(documents) if term in document]
        weight = weights.get(term, 0) if weights else rarity(len(hits), len(documents))
        for index in hits:
            length = len(documents[index]) / average
            scores[index] += weight * saturation(documents[index].count(term), length)
    return scores


def rarity(holders: int, documents: int) -> float:
    """BM25's weight for a term that so many of the documents hold."""
    return math.log(1 + (documents - holders + 0.5) / (holders + 0.5))


def saturation(times: Any, relative_length: Any) -> Any:
    """BM25's credit for holding a term so many times. Takes numbers, or arrays of them."""
    return times * (K1 + 1) / (times + K1 * (1 - B + B * relative_length))


def _terms(chunk: str) -> tuple[str, ...]:
    return tuple(_stem(word) for word in _words(chunk))


_cached_terms = lru_cache(maxsize=1 << 15)(_terms)


def _words(chunk: str) -> Iterator[str]:
    for token in _TOKEN.finditer(_APOSTROPHE.sub("", _fold(chunk))):
        if token["dense"]:
            yield from _pairs(token[0])
            continue
        parts = token.captures("word") or [token[0]]
        yield from parts
        if len(parts) > 1:
            # POL-358 is also one rare term, so it outranks a text with POL-12 and 358.
            yield "".join(parts)


def _fold(chunk: str) -> str:
    if chunk.isascii():
        return chunk.lower()
    spelled_out = unicodedata.normalize("NFKD", chunk).casefold()
    return unicodedata.normalize("NFC", _OPTIONAL.sub("", spelled_out).translate(_UNMARKED))


def _pairs(run: str) -> list[str]:
    """Overlapping pairs stand in for words, and so does a character that can be a word alone."""
    letters = _GRAPHEME.findall(run)
    if len(letters) == 1:
        return letters
    return [a + b for a, b in pairwise(letters)] + _SYLLABLE.findall(run)


def _stem(word: str) -> str:
    if word.isascii() and word.isalpha():
        # A stemmer must not be shared between threads, and costs less to make than to lock.
        word = Stemmer("english", 0).stemWord(word)
    return word[:MAX_TERM]
