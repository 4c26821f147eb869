"""Whether one short note outdates another, going by their English wording.

Vectors cannot tell: "Tom stopped smoking" is as close to "Tom is single" as "Tom got married" is.
"""

import re
from functools import cached_property

from toolcrib.search.words import STOP_WORDS, Forms, terms

MOST_CHARS = 400
"""A longer note holds many facts, and is not outdated as a whole."""
_BRIEF = 7
"""Among more terms than these, a word of change may be about anything."""
CLOSE = 0.45
"""From this similarity on, a model finds two notes near in meaning."""

# Attributes that have one value at a time: the verbs for each, and the phrases that state it.
_ATTRIBUTES = {
    "live reside moved relocated": re.compile(
        r"\b((li(ves?|ving)|resid(es?|ing)|based) (in|at|on)"
        r"|(moved|relocated)( back| house)? (from|to|into))\b",
        re.I,
    ),
    "work job employed hired retired": re.compile(
        r"\b(work(s|ing)? (at|for|as)|(employed|hired) (by|at|as)|retired|promoted to"
        r"|(started|got|took|has|have|left|quit|lost|changed) (\w+ ){0,2}jobs?|joined \w+ as)\b",
        re.I,
    ),
    "single married engaged divorced": re.compile(
        r"\b(single(?=\W*$)|married|engaged to|divorced|broke up|split up)\b", re.I
    ),
}
_REPLACING = (
    "now|no longer|any ?more|instead|switched|changed|replaced|migrated|swapped|upgraded|renamed"
)
_REPLACES = re.compile(rf"\b({_REPLACING})\b", re.I)
_CHANGES = re.compile(
    rf"\b({_REPLACING}|new \w+ (is|are)|moved|relocated|rescheduled|postponed|pushed|extended"
    r"|cancell?ed|sold|quit|stopped|(gave|given) up|(went|gone) (up|down)"
    r"|raised|lowered|increased|reduced|updated)\b",
    re.I,
)
_COPULA = re.compile(r"\b(is|are)\b", re.I)
_SPEAKER = re.compile(r"\W*(i|we)\b", re.I)
_OWNER = re.compile(r"\W*\w+['’]s\b")
_NAME = re.compile(r"\b[A-Z\d]\w*")
_FILLER = frozenset(
    terms(
        " ".join(STOP_WORDS)
        + " now new last week month year today yesterday recently currently still got update"
    )
)
_ATTRIBUTE_TERMS = [terms(words) for words in _ATTRIBUTES]


class Statement:
    def __init__(self, text: str) -> None:
        self.text = text if len(text) <= MOST_CHARS else ""
        self.terms = _content_terms(self.text)
        self.tells_of_change = bool(_CHANGES.search(self.text))

    def outdates(self, old: "Statement", *, close: bool = False) -> bool:
        """Whether this note supersedes `old`. `close` means that a model finds them similar."""
        if self._topics & old._topics:
            # Unless it says the same in other words.
            return self.tells_of_change or bool(self._values - old._values)
        is_brief = max(len(self.terms), len(old.terms)) <= _BRIEF
        if not (is_brief and self.tells_of_change and (subject := self._subject_shared_with(old))):
            return False
        shared = set(self.terms).intersection(old.terms)
        # "The rent" is the thing that changed. Of "Ann", something else must be shared too.
        is_person = subject == "i" or subject in self.names | old.names
        return bool(shared - {subject} or not is_person or (close and _REPLACES.search(self.text)))

    def answers(self, asked: set[str]) -> bool:
        """Whether it gives the attribute that these terms ask for, of that very subject."""
        topics = ((set(subject), verbs) for subject, verbs in self._topics if verbs)
        return any(asked - _FILLER == {*subject, verbs[0]} for subject, verbs in topics)

    def restates(self, old: "Statement") -> bool:
        """Whether it has most of the other's words, and the other most of its own."""
        own, other = set(self.terms), set(old.terms)
        return len(own & other) > 0.6 * max(len(own), len(other))

    def lookups(self) -> list[list[str]]:
        """Groups of terms: a note that this one outdates is likely to hold one group whole."""
        groups = [[term] for term in self.terms[:8]] if self.tells_of_change else []
        for subject, verbs in self._topics:
            groups += [[*subject, verb] for verb in verbs] or [list(subject)]
        return groups

    @cached_property
    def names(self) -> set[str]:
        """The terms of the words with a capital, and of numbers."""
        return set(_content_terms(" ".join(_NAME.findall(self.text))))

    @cached_property
    def _topics(self) -> set[tuple[tuple[str, ...], tuple[str, ...]]]:
        """What it states a value of: a subject with an attribute's verbs, or "the X Y is"."""
        topics = set()
        for pattern, verbs in zip(_ATTRIBUTES.values(), _ATTRIBUTE_TERMS, strict=True):
            if found := pattern.search(self.text):
                topics.add((tuple(_content_terms(self.text[: found.start()])), tuple(verbs)))
        found = _COPULA.search(self.text)
        if found and len(subject := _content_terms(self.text[: found.start()])) > 1:
            topics.add((tuple(subject), ()))
        return topics

    @property
    def _values(self) -> set[str]:
        return set(self.terms).difference(*_ATTRIBUTE_TERMS)

    def _subject_shared_with(self, old: "Statement") -> str | None:
        if _SPEAKER.match(self.text) and _SPEAKER.match(old.text):
            return "i"
        # "Ann's sister" is not Ann.
        if owned := _OWNER.match(self.text):
            whose = _content_terms(self.text[owned.end() :])[:1]
            return whose[0] if whose and {*whose, *self.terms[:1]} <= set(old.terms) else None
        for one, other in (self, old), (old, self):
            if one.terms and one.terms[0] in other.terms and not _SPEAKER.match(one.text):
                return one.terms[0]
        return None


def with_changes(words: list[Forms]) -> list[Forms]:
    """A query's words, where "live" also matches "moved", as another of its forms."""
    others = {verbs[0]: verbs[1:] for verbs in _ATTRIBUTE_TERMS}
    return [(*forms, *others.get(forms[0], ())) for forms in words]


def _content_terms(text: str) -> list[str]:
    return [term for term in terms(text) if term not in _FILLER]
