"""Text as keyword search sees it: its terms, for any script.

A script names its language well enough, except for Latin. There every word gets its English stem,
and a text that may be in another language is indexed under that language's stems as well.
"""

import unicodedata
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import regex
from Stemmer import Stemmer

if TYPE_CHECKING:
    from toolcrib.search.embeddings.models import Encoder

Forms = tuple[str, ...]
"""A query's word: its term, and then its stems in other languages."""

MAX_TERM = 48
MAX_QUERY_WORDS = 200
QUICK_CHARS = 300
"""A text up to this long is cut into terms in a few milliseconds, in any script."""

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
LATIN = (
    *("ca", "cs", "da", "de", "es", "et", "eu", "fi", "fr", "ga", "hu"),
    *("id", "it", "lt", "nl", "no", "pl", "pt", "ro", "sv", "tr"),
)
_SCRIPT = regex.compile(
    r"(?<russian>\p{Cyrillic})|(?<greek>\p{Greek})|(?<arabic>\p{Arabic})|(?<hindi>\p{Devanagari})"
    r"|(?<tamil>\p{Tamil})|(?<armenian>\p{Armenian})"
)
_LATIN_WORD = regex.compile(r"\p{Latin}{3,40}")
_SHORT_ENGLISH = regex.compile("a[mnst]?|b[ey]|[dgnst]o|[hmw]e|i[fnst]?|my|o[fnr]|u[ps]")
_TERSE = 12
"""Up to this many words, a text may have no stop word that tells its language."""


@dataclass(frozen=True)
class Query:
    words: Sequence[Forms]
    vector: Any = None
    encoder: "Encoder | None" = None
    """The model that made the vector. With none, texts are ranked by their words alone."""
    in_context: bool = True
    """Whether a text is judged beside the others and its neighbours, as notes are."""


def terms(text: str) -> list[str]:
    """A text's terms, in order. No term holds whitespace or ASCII punctuation."""
    return [term for _, term in _words(text)]


def index_terms(text: str) -> list[str]:
    """What is indexed for a text: its terms, and then its stems in the languages it may be in."""
    words = _words(text)
    found = [term for _, term in words]
    if languages := _languages_of([word for word, _ in words]):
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
    return tuple((word, _stem(_fold(word))[:MAX_TERM]) for word in _split(chunk))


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
    """A Latin word's stems in these languages."""
    if not _LATIN_WORD.fullmatch(word):
        return ()
    # Stemmers need the accents, so those go afterwards.
    stems = (_FOREIGN + _fold(_stem_in(language, word)) for language in languages)
    return tuple(dict.fromkeys(each[:MAX_TERM] for each in stems))


def _pairs(run: str) -> list[str]:
    """Overlapping pairs stand in for words, and so does a character that can be a word alone."""
    letters = _GRAPHEME.findall(run)
    if len(letters) == 1:
        return letters
    return [a + b for a, b in pairwise(letters)] + _SYLLABLE.findall(run)


def _stem(word: str) -> str:
    """By the word's script. Latin letters are stemmed as English."""
    if word.isascii():
        return _stem_in("english", word) if word.isalpha() else word
    script = _SCRIPT.match(word)
    return _stem_in(script.lastgroup, word) if script and script.lastgroup else word


def _languages_of(words: Sequence[str]) -> tuple[str, ...]:
    """The languages other than English that these words may be in, going by their stop words."""
    stop_words = _stop_words()
    votes = Counter(language for word in words for language in stop_words.get(word, ()))
    most = max(votes.values(), default=0)
    if len(words) > _TERSE and (votes["en"] == most or most < len(words) / 20):
        return ()
    return tuple(language for language in LATIN if votes[language] == most)


@cache
def _stop_words() -> dict[str, list[str]]:
    """Each stop word's languages."""
    from stopwordsiso import stopwords  # reads every language's list as it is imported

    found = defaultdict(list)
    for language in ("en", *LATIN):
        for word in stopwords(language):
            # The English list holds every letter and country code, and so other languages' words.
            if language != "en" or len(word) > 2 or _SHORT_ENGLISH.fullmatch(word):
                found[word].append(language)
    return dict(found)


def _stem_in(language: str, word: str) -> str:
    # A stemmer must not be shared between threads, and costs less to make than to lock.
    return str(Stemmer(language, 0).stemWord(word)) or word
