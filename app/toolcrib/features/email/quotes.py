"""Leaving out the history that a reply quotes. In doubt it stays, so that no answer is lost."""

import re

MAX_CHARS = 200_000
"""A longer text is not searched."""

_PREFIX = re.compile(r"(?:\[[^]]*\] ?)*(\w{1,6}) ?[:：] ?")
_REPLY_PREFIXES = {"re", "aw", "sv", "antw", "odp", "res", "r", "回复", "答复"}
_HAS_TIME = r"(?=.*\d{4})(?=.*\d[:.]\d\d)"
# Outlook marks no line as quoted. It starts with a rule and the old headers, in any language.
_HEADER = r"\**[^\W\d][\w ]{0,15}[:：].*\n"
_OLD_HEADERS = re.compile(rf"^(?:[-_]{{3}}.*\n+)?{_HEADER}{_HAS_TIME}(?:{_HEADER}){{2,6}}", re.M)
_QUOTE = re.compile(r"^>.*\n(?:\n*>.*\n)*", re.M)
# "On 2 Jan 2027, at 10:30, Ann <ann@example.com> wrote:", which Gmail may wrap.
_ATTRIBUTION = re.compile(rf"^{_HAS_TIME}(?:.*|.*\n(?:\S*@\S* )?\S+)[:：]\s*\Z", re.M)


def without_history(text: str, subject: str, has_parent: bool, answered: str | None) -> str:
    """A reply's text, less the quote at its end. A forward's quote is its point, and stays.

    `answered` is the text that it answers, if known. People also type their answers into a quote.
    """
    prefix = _PREFIX.match(subject)
    is_reply = prefix[1].lower() in _REPLY_PREFIXES if prefix else has_parent
    if not is_reply or len(text) > MAX_CHARS:
        return text
    before, quoted, after = _split(text + "\n", _words(subject[prefix.end() if prefix else 0 :]))
    if answered is None:
        has_answers = bool(re.search(r"(?i)\b(below|inline|in red)\b", before))
    else:  # Mail programs add links, and those are no answer.
        has_answers = not _words(re.sub(r"<\S{1,999}>|\]\(\S{1,999}\)", " ", quoted)) <= _words(
            answered
        )
    is_last = not after.strip() or re.match(r"\s*-- ?\n", after)  # only a signature follows
    if has_answers or not (is_last and quoted and before.strip()):
        return text
    return f"{before.rstrip()}\n\n{after.strip()}".strip()


def _split(text: str, subject: set[str]) -> tuple[str, str, str]:
    """What is before the last quote and the lines that introduce it, the quote, and the rest."""
    for headers in _OLD_HEADERS.finditer(text):
        if subject and any(subject <= _words(line) for line in headers[0].splitlines()[2:]):
            return text[: headers.start()], text[headers.end() :], ""
    if not (quotes := list(_QUOTE.finditer(text))):
        return text, "", ""
    before, quoted = text[: quotes[-1].start()], quotes[-1][0]
    if attribution := _ATTRIBUTION.search(before, max(len(before) - 500, 0)):
        before = before[: attribution.start()]
    elif _ATTRIBUTION.match(first := quoted.partition("\n")[0][:500]):
        quoted = quoted.removeprefix(first)  # Apple Mail quotes that line too
    return before, quoted, text[quotes[-1].end() :]


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.lower()))
