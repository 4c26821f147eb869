"""Text as keyword search sees it: the same terms in every database, for any script."""

import math
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import regex

from toolcrib.search.stems import LATIN, languages_of, other_stems, stem

Forms = tuple[str, ...]
"""A query's word: its term, and then its stems in other languages."""

MAX_TERM = 48
MAX_QUERY_WORDS = 200
QUICK_CHARS = 300
"""A text up to this long is cut into terms in a few milliseconds, in any script."""
OTHER_FORM = 0.5
"""A match on another language's stem counts as this many uses of the word."""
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
    rf"|(?<whole>\d+)[.,](?<fraction>\d\d?)(?![\-_./:@,]?{_WORD})"
    rf"|(?<word>{_WORD})(?:[\-_./:@](?<word>{_WORD}))*"
    r"|\p{So}"
)
# 12,500 and 12 500, with its cents if they are none. In India, 1,25,000.
_GROUPED = regex.compile(
    r"(?<![\d.,])(?<digits>\d{1,3})(?:,(?<digits>\d\d)){0,5}"
    r"(?<mark>[,'’ \xa0\u2009\u202f\u066c]|\.(?=[\d.]{3,20},\d))"
    r"(?<digits>\d{3})(?:\g<mark>(?<digits>\d{3})){0,5}(?!\d)(?<cents>[.,]\d\d?(?!\d))?"
)
# Normalising a run of combining marks takes quadratic time. No language needs over 30 (UAX #15).
_EXCESS_MARKS = regex.compile(r"([\p{M}\uff9e\uff9f]{30})[\p{M}\uff9e\uff9f]+")
_INVISIBLE = regex.compile(r"(?!\u200b)\p{Cf}|\u0640")
# Marks that people leave out when they type. In Indic scripts and Thai, marks are letters.
_OPTIONAL = regex.compile(
    r"(?<=[\p{Latin}\p{Greek}\p{Cyrillic}\p{Arabic}\p{Hebrew}])(?!(?<=и)\u0306)\p{Mn}+"
)
_APOSTROPHE = regex.compile(r"(?<=\p{L})['’](?:s\b|(?=(?:t|m|d|re|ve|ll)\b))")
_UNMARKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_DIGIT = regex.compile(r"\d")
_GRAPHEME = regex.compile(r"\X")
_SYLLABLE = regex.compile(r"[\p{Han}\p{Hangul}]")
_FOREIGN = "·"
"""Starts a stem of a language other than English, so that no English text matches it."""


def terms(text: str) -> list[str]:
    """A text's terms, in order. No term holds whitespace or ASCII punctuation."""
    return [term for _, term in _words(text)]


def index_terms(text: str) -> list[str]:
    """What is indexed for a text: its terms, and then its stems in the languages it may be in."""
    words = _words(text)
    found = [term for _, term in words]
    if languages := languages_of([word for word, _ in words]):
        found += dict.fromkeys(each for word, _ in words for each in _foreign(word, languages))
    return found


def query_words(text: str) -> list[Forms]:
    """What is looked up for a query: its words without stop words, unless only those are there."""
    found = list(_keywords(text).items())[:MAX_QUERY_WORDS]
    return [(term, *_foreign(word)) for term, word in found]


def query_terms(text: str) -> list[str]:
    """The terms of a query's words, each once."""
    return list(_keywords(text))


def length(indexed: Sequence[str]) -> int:
    """How many words a text with these `index_terms` has."""
    return bisect_left(indexed, True, key=lambda term: term.startswith(_FOREIGN))


def bm25(
    query: Sequence[Forms],
    documents: Iterable[Sequence[str]],
    weights: Mapping[str, float] | None = None,
) -> list[float]:
    """Each document's BM25 score, which is 0 where no term matches.

    Where the documents are only a sample, `weights` gives each term's rarity in the whole.
    """
    postings: dict[str, dict[int, float]] = {form: {} for forms in query for form in forms}
    lengths = []
    for index, document in enumerate(documents):
        lengths.append(length(document))
        for term, times in Counter(term for term in document if term in postings).items():
            postings[term][index] = times
    average = sum(lengths) / max(len(lengths), 1)
    scores = [0.0] * len(lengths)
    for term, *others in dict.fromkeys(query):
        hits = {index: OTHER_FORM for form in others for index in postings[form]} | postings[term]
        weight = weights.get(term, 0) if weights else rarity(len(hits), len(lengths))
        for index, frequency in hits.items():
            scores[index] += weight * saturation(frequency, lengths[index] / average)
    return scores


def rarity(holders: int, documents: int) -> float:
    """BM25's inverse document frequency, for a term that `holders` of the documents have."""
    return math.log(1 + (documents - holders + 0.5) / (holders + 0.5))


def saturation(times: Any, relative_length: Any) -> Any:
    """BM25's term frequency factor. Takes numbers, or arrays of them."""
    return times * (K1 + 1) / (times + K1 * (1 - B + B * relative_length))


def _keywords(text: str) -> dict[str, str]:
    """A query's words by their terms, without stop words unless it has no others."""
    words = _words(text, is_query=True)
    return {term: word for word, term in [w for w in words if w[0] not in STOP_WORDS] or words}


def _words(text: str, is_query: bool = False) -> list[tuple[str, str]]:
    """Each word as it is spelled, in lower case, and its term."""

    def ungroup(number: regex.Match[str]) -> str:
        plain = "".join(number.captures("digits")) + (number["cents"] or "")
        # The groups may be numbers of their own. In a query, 12,500 must not match 500.
        return plain if is_query and number["mark"] != " " else f"{number[0]} {plain}"

    found: list[tuple[str, str]] = []
    for chunk in _GROUPED.sub(ungroup, text).split():
        found += _cached_words(chunk) if len(chunk) <= MAX_TERM else _chunk_words(chunk)
    return found


def _chunk_words(chunk: str) -> tuple[tuple[str, str], ...]:
    return tuple((word, stem(_fold(word))[:MAX_TERM]) for word in _split(chunk))


_cached_words = lru_cache(maxsize=1 << 15)(_chunk_words)


def _split(chunk: str) -> Iterator[str]:
    chunk = _EXCESS_MARKS.sub(r"\1", chunk)
    lower = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", chunk).casefold())
    for token in _TOKEN.finditer(_APOSTROPHE.sub("", _INVISIBLE.sub("", lower))):
        if token["dense"]:
            yield from _pairs(token[0])
        elif token["whole"]:
            # 12.50 and 12,5 are one number, and neither is 1250.
            yield token["whole"]
            if short := token["fraction"].rstrip("0"):
                fractions = dict.fromkeys([short, token["fraction"]])  # but 3.10 may be a version
                yield from (f"{token['whole']}·{fraction}" for fraction in fractions)
        else:
            parts = token.captures("word") or [token[0]]
            yield from parts
            if len(parts) > 1:
                # POL-358 is also one rare term, so it outranks a text with POL-12 and 358.
                yield "".join(parts)


def _fold(word: str) -> str:
    """Without accents, and with any script's digits as 0 to 9."""
    if word.isascii():
        return word
    bare = _OPTIONAL.sub("", unicodedata.normalize("NFD", word)).translate(_UNMARKED)
    bare = _DIGIT.sub(lambda digit: str(unicodedata.decimal(digit[0], digit[0])), bare)
    return unicodedata.normalize("NFC", bare)


@lru_cache(maxsize=1 << 14)
def _foreign(word: str, languages: tuple[str, ...] = LATIN) -> Forms:
    # Stemmers need the accents, so those go afterwards.
    stems = (_FOREIGN + _fold(each) for each in other_stems(word, languages))
    return tuple(dict.fromkeys(each[:MAX_TERM] for each in stems))


def _pairs(run: str) -> list[str]:
    """Overlapping pairs stand in for words, and so does a character that can be a word alone."""
    letters = _GRAPHEME.findall(run)
    if len(letters) == 1:
        return letters
    return [a + b for a, b in pairwise(letters)] + _SYLLABLE.findall(run)
