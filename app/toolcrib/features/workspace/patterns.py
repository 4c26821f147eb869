"""Regular expressions and globs. Agents write them, so each has a deadline."""

import math
import re
import time

from toolcrib.toolkit.repair import invalid

_MAX_UNROLLED = 20_000
_MAX_CHARS = 20_000
_TOKENS = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]?|\{\s*(\d+)[\d,\s]*\}|.", re.DOTALL)
# In comments, verbose mode, and nested or POSIX sets, a bracket may not be what `_TOKENS` sees.
_UNUSUAL_SYNTAX = re.compile(r"\(\?[\w-]*[xV#]|\[:")
_COUNT = re.compile(r"\{(?=((?:[\d\s]|#.*)++))")


class Pattern:
    """Matching raises TimeoutError once the deadline (of `time.monotonic`) has passed."""

    def __init__(self, source: str, deadline: float, field: str = "pattern") -> None:
        import regex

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
    from wcmatch import glob

    if source.startswith(("/", "~/", "../")):
        raise invalid("A glob is relative to `path`. Give the folder there, and the rest here.")
    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX | (glob.BRACE if braces else 0)
    try:
        options, _ = glob.translate(source, flags=flags, limit=32)
    except Exception:  # wcmatch has no public class for its limit's error
        raise invalid("The glob is too complex. It may have 32 {a,b} alternatives.") from None
    return Pattern("|".join(options), deadline)


def _unrolled_size(source: str) -> int:
    """About how many nodes the pattern compiles to.

    The compiler writes repeats out: `{n}` n + 1 times, and `+` twice. So `(a{1000}){1000}` takes it
    290 MB, and twenty nested `+` a gigabyte.
    """
    if _UNUSUAL_SYNTAX.search(source):
        return _upper_bound(source)
    groups, last = [0], 1
    for token in _TOKENS.finditer(source):
        if token[0] == "(":
            groups.append(0)
        elif token[1] or token[0] == "+":
            times = _copies(token[1] or "1")
            groups[-1] += last * (times - 1)
            last *= times
        else:
            last = groups.pop() if token[0] == ")" and len(groups) > 1 else 1
            groups[-1] += last
    return sum(groups)


def _upper_bound(source: str) -> int:
    """The size if the largest repeats were nested, as deep as the pattern's groups allow."""
    counts = [re.sub(r"#.*|\s", "", count) for count in _COUNT.findall(source)]
    copies = sorted(map(_copies, counts + ["1"] * source.count("+")), reverse=True)
    return len(source) * math.prod(copies[: source.count("(") + 1])


def _copies(count: str) -> int:
    return int(count.lstrip("0")[:9] or 0) + 1
