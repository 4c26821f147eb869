"""Regular expressions and globs. Agents write them, so each has a deadline."""

import re
import time

from toolcrib.toolkit.repair import invalid

_MAX_UNROLLED = 20_000
_TOKENS = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{\s*(\d+)[\d,\s]*\}|.", re.DOTALL)


class Pattern:
    """Matching raises TimeoutError once the deadline (of `time.monotonic`) has passed."""

    def __init__(self, source: str, deadline: float, field: str = "pattern") -> None:
        import regex

        if _unrolled_size(source) > _MAX_UNROLLED:
            raise invalid(f"{field}: It is too long, or repeats too much. Use * or + for {{n}}.")
        try:
            self._search = regex.compile(source, cache_pattern=False).search
        except (regex.error, ValueError, KeyError, OverflowError, RecursionError) as error:
            fix = r"Put \ before a ( [ * + or ? that is meant as text"
            raise invalid(f"{field}: Not a regular expression: {error}. {fix}.") from None
        self.deadline = deadline

    def find(self, text: str, start: int = 0) -> int | None:
        """Where the first match starts."""
        if (left := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        try:
            # Letting go of the interpreter lock costs more than a usual line does.
            match = self._search(text, start, concurrent=False, timeout=0.002)
        except TimeoutError:
            match = self._search(text, start, concurrent=True, timeout=left)
        return match.start() if match else None

    def matches(self, text: str) -> bool:
        return self.find(text) is not None


def glob(source: str, deadline: float, *, braces: bool = True) -> Pattern:
    """For relative paths, with `/` between the names. `**` crosses folders, and `*` does not."""
    from wcmatch import glob
    from wcmatch._wcparse import PatternLimitException

    if source.startswith(("/", "~/", "../")):
        raise invalid("A glob is relative to `path`. Give the folder there, and the rest here.")
    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX | (glob.BRACE if braces else 0)
    try:
        options, _ = glob.translate(source, flags=flags, limit=32)
    except PatternLimitException:
        raise invalid("The glob has more than 32 {a,b} alternatives. Use fewer.") from None
    return Pattern("|".join(options), deadline)


def _unrolled_size(source: str) -> int:
    """The compiler writes counted repeats out: `(a{1000}){1000}` takes it 290 MB."""
    groups, last = [0], 1
    for token in _TOKENS.finditer(source):
        if token[0] == "(":
            groups.append(0)
        elif token[1]:
            times = max(int(token[1][:9]), 1)
            groups[-1] += last * (times - 1)
            last *= times
        elif not token[0].isspace():
            last = groups.pop() if token[0] == ")" and len(groups) > 1 else 1
            groups[-1] += last
    return sum(groups)
