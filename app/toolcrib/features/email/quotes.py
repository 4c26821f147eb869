"""Leaving out the history that a reply quotes. In doubt it stays, so that no answer is lost."""

import re
from collections import Counter

MAX_CHARS = 200_000
"""A longer text is not searched."""
SHOWN_CHARS = 8000
"""A longer quote that must be shown stays in the text, which has pages."""

_PREFIX = re.compile(r"(?:\[[^]]*\] ?)*(\w{1,6}) ?[:：] ?")
_REPLY_PREFIXES = {"re", "aw", "sv", "antw", "odp", "res", "r", "回复", "答复"}
_TIME = r".*\d[:.]\d\d"
_HAS_DATE = rf"(?=.*(?:\d{{4}}|\d[./]\d\d?[./]\d))(?={_TIME})"
# Outlook marks no line as quoted. It starts with a rule and the old headers, in any language.
_HEADER = r"\**[^\W\d][\w \xa0]{0,15}[:：].*\n"
_OLD_HEADERS = re.compile(rf"^(?:[-_]{{3}}.*\n+)?{_HEADER}{_HAS_DATE}(?:{_HEADER}){{2,6}}", re.M)
_QUOTE = re.compile(r"^>.*\n(?:\n*>.*\n)*", re.M)
# "On 2 Jan 2027, at 10:30, Ann <ann@example.com> wrote:", which Gmail wraps if it is long.
_ATTRIBUTION = re.compile(rf"^{_HAS_DATE}(?:.{{35,}}\n(?!{_TIME}))?.*[:：]\s*\Z", re.M)
# Mail programs add these, and they are no answer.
_LINK = re.compile(r"<\S{1,999}>|\]\(\S{1,999}\)")


def split_history(
    text: str, subject: str, has_parent: bool, answered: str | None
) -> tuple[str, str]:
    """A reply's text less the quote at its end, and that quote if it must still be shown.

    `answered` is the text that it answers, if known. People also type their answers into a quote,
    and in Outlook's nothing else tells them apart. A forward's quote is its point, and stays.
    """
    prefix = _PREFIX.match(subject)
    is_reply = prefix[1].lower() in _REPLY_PREFIXES if prefix else has_parent
    if not is_reply or len(text) > MAX_CHARS:
        return text, ""
    topic = _words(subject[prefix.end() if prefix else 0 :])
    before, is_introduced, quoted, after = _split(text + "\n", topic)
    if answered is None:  # a quote that nothing introduces is the writer's own
        is_history = is_introduced and not re.search(r"(?im)^>|\b(below|inline|in red)\b", before)
        is_shown = not _QUOTE.fullmatch(quoted.lstrip())
    else:  # counted, since an answer often repeats a word of the question
        words, asked = Counter(_words(_LINK.sub(" ", quoted))), Counter(_words(answered))
        # A quote that was cut down tells which question or option is meant.
        is_history, is_shown = words <= asked, words.total() <= asked.total() / 2
    is_last = not after.strip() or re.match(r"\s*-- ?\n", after)  # only a signature follows
    unchecked = text[len(before) :] if is_shown else ""
    if is_history and is_last and quoted and before.strip() and len(unchecked) <= SHOWN_CHARS:
        return f"{before.rstrip()}\n\n{after.strip()}".strip(), unchecked
    return text, ""


def _split(text: str, topic: list[str]) -> tuple[str, bool, str, str]:
    """What is before the last quote, whether lines introduce it, the quote, and the rest."""
    for headers in _OLD_HEADERS.finditer(text):
        if any(_words(line)[-len(topic) :] == topic for line in headers[0].splitlines()[2:]):
            return text[: headers.start()], True, text[headers.end() :], ""
    if not (quotes := list(_QUOTE.finditer(text))):
        return text, False, "", ""
    before, quoted = text[: quotes[-1].start()], quotes[-1][0]
    if attribution := _ATTRIBUTION.search(before, max(len(before) - 500, 0)):
        before = before[: attribution.start()]
    elif attribution := _ATTRIBUTION.match(first := quoted.partition("\n")[0][:500]):
        quoted = quoted.removeprefix(first)  # Apple Mail quotes that line too
    return before, bool(attribution), quoted, text[quotes[-1].end() :]


def _words(text: str) -> list[str]:
    """With ticks, arrows, emoji and the mark of struck text, each of which can be an answer."""
    return re.findall(r"[^\W_]+|~~|[\u2190-\u2bff\U0001f000-\U0001faff]", text.lower())
