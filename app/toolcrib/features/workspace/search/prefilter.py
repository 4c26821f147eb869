"""Quick tests that pass every line which a pattern matches, and few others.

They only choose where to look: the pattern itself always decides, line by line. So a pattern means
the same with and without ripgrep. One with syntax that is not known here has no prefilter.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""(?P<literal>\\[^\w]|\\_|[^\\.^$*+?{\[()|]|\{(?![^}]*\}))
    |(?P<set>\.|\\[wWdDsStr]|\[\^?\]?(?:\\[^pPN]|[^\[\]\\])*\])
    |(?P<repeat>(?:[*+?]|\{\d+(?:,\d*)?\})\??(?![*+?{]))
    |(?P<look>\(\?<?[=!])
    |(?P<open>\((?:\?:|\?P?<\w+>|(?![?*])))
    |(?P<edge>[$^]|\\[bB])
    |(?P<close>\))
    |(?P<either>\|)""",
    re.VERBOSE | re.DOTALL,
)
_NOT_ASCII = r"[\x80-\xff]{1,4}"
# When case is ignored, these letters match more than their other case.
ODD_CASES = {"k": "\u212a", "s": "\u017f", "i": "\u0130\u0131"}


@dataclass(frozen=True)
class Prefilter:
    on_text: str
    """A pattern for many lines at once."""
    on_bytes: str
    """The same for ripgrep, on bytes that are UTF-8 or Windows-1252."""
    literals: list[str]
    """Every match holds one of these, unless there are none. In lower case if `ignores_case`."""
    ignores_case: bool


def prefilter(source: str) -> Prefilter | None:
    """For a pattern that is known to compile."""
    flag = "(?i)" if source.startswith("(?i)") else ""
    try:
        tokens = list(_tokens(source.removeprefix(flag)))
    except ValueError:
        return None
    on_text, on_bytes, has_ended, depth = [], [], False, 0
    for kind, token in tokens:
        depth += (kind == "open") - (kind == "close")
        has_ended = has_ended and not (kind == "either" and not depth)
        if kind in ("literal", "set"):
            text, raw = _one_character(kind, token, flag)
        elif kind == "look" or (kind == "edge" and has_ended):
            text = raw = "(?:)"
        elif token == "$":
            # It passes the line's carriage returns, so no later edge can be judged.
            text, raw, has_ended = r"(?:\r*$)", r"(?:\r*$)", True
        elif kind == "edge":
            text, raw = f"(?:{token})", "(?:^)" if token == "^" else "(?:)"
        else:
            text = raw = "(?:" if kind == "open" else token
        on_text.append(text)
        on_bytes.append(raw)
    literals = _literals(tokens, bool(flag))
    return Prefilter(f"{flag}(?m){''.join(on_text)}", "".join(on_bytes), literals, bool(flag))


def _tokens(source: str) -> Iterator[tuple[str, str]]:
    """Each with its kind. A lookaround is one token. Raises ValueError for unknown syntax."""
    done = depth = 0
    while done < len(source):
        if not (token := _TOKEN.match(source, done)) or token[0] in ("[]", "[^]"):
            raise ValueError(source)
        kind, done = str(token.lastgroup), token.end()
        if not depth:
            yield kind, token[0]
        if depth or kind == "look":
            depth += (kind in ("open", "look")) - (kind == "close")


def _one_character(kind: str, token: str, flag: str) -> tuple[str, str]:
    """For text and for bytes. The engine itself says which ASCII characters it matches."""
    import regex

    matches = regex.compile(flag + token, cache_pattern=False).fullmatch
    codes = "".join(rf"\x{code:02x}" for code in range(128) if code != 10 and matches(chr(code)))
    options, char = [f"[{codes}]"] if codes else [], token[-1]
    if kind == "set" or char == "\ufffd" or (flag and not char.isascii()):
        options.append(_NOT_ASCII)
    else:
        others = ODD_CASES.get(char.lower(), "") if flag else char * (not char.isascii())
        spellings = [each.encode(code, "ignore") for each in others for code in ("utf-8", "cp1252")]
        options += ["".join(rf"\x{byte:02x}" for byte in each) for each in spellings if each]
    return rf"(?:(?!\n){token})" if matches("\n") else token, f"(?:{'|'.join(options)})"


def _literals(tokens: list[tuple[str, str]], ignores_case: bool) -> list[str]:
    """The longest run of plain characters in each alternative, if none is short."""
    longest, run, depth = [""], "", 0
    for (kind, token), (following, _) in zip(tokens, [*tokens[1:], ("", "")], strict=False):
        depth += (kind == "open") - (kind == "close")
        is_plain = kind == "literal" and not depth and (token.isascii() or not ignores_case)
        run = run + token[-1] if is_plain and following != "repeat" else ""
        longest[-1] = max(longest[-1], run, key=len)
        if kind == "either" and not depth:
            longest.append("")
    if any(len(each.encode(errors="replace")) < 3 for each in longest):
        return []
    return [each.lower() for each in longest] if ignores_case else longest
