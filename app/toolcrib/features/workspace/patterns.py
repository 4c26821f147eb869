"""Regular expressions and globs. Agents write them, so each has a deadline."""

import math
import re
import time

import regex
from wcmatch.glob import BRACE, DOTGLOB, FORCEUNIX, GLOBSTAR, translate

from toolcrib.toolkit.repair import invalid

_MAX_UNROLLED = 100_000
_MAX_CHARS = 20_000
# In verbose mode, blanks and comments may stand inside a count or before it.
_COUNT = re.compile(r"\{(?=((?:[\d\s]|#.*)++))")
_REPEATED_GROUP = re.compile(r"\)(?=(?:\s|#.*)*+[+{])")


class Pattern:
    """Matching raises TimeoutError once the deadline (of `time.monotonic`) has passed."""

    def __init__(self, source: str, deadline: float, field: str = "pattern") -> None:
        if len(source) > _MAX_CHARS or _unrolled_size(source) > _MAX_UNROLLED:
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
    if source.startswith(("/", "~/", "../")):
        raise invalid("A glob is relative to `path`. Give the folder there, and the rest here.")
    flags = GLOBSTAR | DOTGLOB | FORCEUNIX | (BRACE if braces else 0)
    try:
        options, _ = translate(source, flags=flags, limit=32)
    except Exception:  # wcmatch has no public class for its limit's error
        raise invalid("The glob is too complex. It may have 32 {a,b} alternatives.") from None
    return Pattern("|".join(options), deadline)


def _unrolled_size(source: str) -> int:
    """The most nodes that the pattern could compile to, were its largest repeats nested.

    The compiler writes repeats out: `{n}` n + 1 times, and `+` twice. So `(a{1000}){1000}` takes it
    290 MB, and twenty nested `+` a gigabyte.
    """
    counts = [re.sub(r"#.*|\s", "", count).lstrip("0")[:9] for count in _COUNT.findall(source)]
    copies = sorted([int(count or 0) + 1 for count in counts] + [2] * source.count("+"))
    return len(source) * math.prod(copies[-len(_REPEATED_GROUP.findall(source)) - 1 :])
