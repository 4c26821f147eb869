"""Stemming: the forms of a word as one term, in any language that Snowball covers.

A script names its language well enough, except for Latin. There every word gets its English stem,
and a text that may be in another language is indexed under that language's stems as well.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache

import regex
from Stemmer import Stemmer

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


def stem(word: str) -> str:
    """By the word's script. Latin letters are stemmed as English."""
    if word.isascii():
        return _stem_in("english", word) if word.isalpha() else word
    script = _SCRIPT.match(word)
    return _stem_in(script.lastgroup, word) if script and script.lastgroup else word


def other_stems(word: str, languages: Sequence[str]) -> list[str]:
    """A Latin word's stems in these languages."""
    if not _LATIN_WORD.fullmatch(word):
        return []
    return [_stem_in(language, word) for language in languages]


def languages_of(words: Sequence[str]) -> tuple[str, ...]:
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
    from stopwordsiso import stopwords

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
