"""A rule's condition in CEL, and what can be known about it before it runs."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import compress
from typing import Any

from toolcrib.core.errors import did_you_mean

MAX_CHARS = 2000
VARIABLES = ("args", "tool", "action", "user", "claims", "exposed")
# The library's versions of these go through a text one character at a time.
TEXT_FUNCTIONS: dict[str, Callable[[str], str]] = {
    "lowerAscii": lambda text: text.encode().lower().decode(),
    "upperAscii": lambda text: text.encode().upper().decode(),
    "trim": str.strip,
}

_TYPES = {"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"}
_FUNCTIONS = {
    *("vouched", "seen", "size", "contains", "startsWith", "endsWith", "matches"),
    *("bytes", "double", "duration", "dyn", "int", "string", "timestamp", "type", "uint"),
    *("getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear"),
    *("getHours", "getMinutes", "getSeconds", "getMilliseconds", *TEXT_FUNCTIONS),
}
# Each loop's power of the list's length: the library's `map` and `filter` copy at every step.
_LOOPS = {"all": 1, "exists": 1, "exists_one": 1, "existsOne": 1, "map": 2, "filter": 2}
_TOKEN = re.compile(
    r"""//[^\n]*
    | [bB]?[rR](?P<raw>\"{3}|'{3}|["']).*?(?P=raw)
    | [bB]?(?P<quote>\"{3}|'{3}|["'])(?:\\.|[^\\])*?(?P=quote)
    | \w+ | \S""",
    re.VERBOSE | re.DOTALL,
)


class Condition:
    """A rule's `when`, compiled. Raises ValueError, with the fix.

    The library shows no syntax tree, so fields and loops are read from the tokens.
    """

    def __init__(self, text: str) -> None:
        program = _compile(text)
        tokens = [each[0] for each in _TOKEN.finditer(text) if not each[0].startswith("//")]
        depths = list(_loop_depths(tokens))
        loops = [at for at in range(len(tokens)) if _starts_loop(tokens, at)]
        self.text = text
        self.execute: Callable[[Any], Any] = program.execute
        self.names = {*program.variables(), *program.functions()}
        self.reads = [
            (_field(tokens, at), depths[at]) for at, token in enumerate(tokens) if token == "args"
        ]
        """Each use of `args`: the field that it selects, if any, and how many loops surround it."""
        self.fields = frozenset(field for field, _ in self.reads if field is not None)
        """The arguments that it reads by name."""
        self.reads_all = any(field is None for field, _ in self.reads)
        """Whether it uses `args` as a whole."""
        self.degree = max((depths[at] + _LOOPS[tokens[at]] for at in loops), default=0)
        """With lists of n items, it takes about n ** degree steps."""
        self.matches_in_loop = "matches" in compress(tokens, depths)
        self.longest_literal = tokens.count(",") + 1

        bound = {tokens[at + 2] for at in loops}
        for name in sorted(set(program.variables()) - {*VARIABLES, *_TYPES, *bound}):
            fix = did_you_mean(name, VARIABLES) or f" Write args.{name}, or quote it if it is text."
            raise ValueError(f"There is no variable '{name}'.{fix}")
        for name in sorted(set(program.functions()) - _FUNCTIONS):
            if name[0].isalpha():  # the others are operators
                fix = did_you_mean(name, _FUNCTIONS) or " Use one of CEL's, vouched() or seen()."
                raise ValueError(f"There is no function '{name}'.{fix}")


@lru_cache(maxsize=4096)
def condition(text: str) -> Condition:
    """Compiled once, however many profiles have it."""
    return Condition(text)


def _compile(text: str) -> Any:
    import cel

    if len(text) > MAX_CHARS:
        raise ValueError(f"This is longer than {MAX_CHARS} characters. Split it into two rules")
    try:
        return cel.compile(text)
    except ValueError as error:
        found = re.search(
            r"<input>:\d+:(\d+): (?:Syntax error: )?(.+?)(?: expecting|\n|$)", str(error)
        )
        where = f" at character {found[1]}: {found[2]}" if found else ""
        fix = "Write CEL, such as: args.amount > 100 && !(user in ['ann', 'bo'])"
        raise ValueError(f"This does not compile{where}. {fix}") from None


def _field(tokens: list[str], at: int) -> str | None:
    """The field that the `args` at this place selects, or None if it is used whole."""
    match [*tokens[at + 1 : at + 4], "", "", ""][:3]:
        case [".", name, after] if name.isidentifier() and after != "(":
            return name
        case ["[", text, "]"] if re.fullmatch(r"""(["'])[^\\"']+\1""", text):
            return text[1:-1]
    return None


def _starts_loop(tokens: list[str], at: int) -> bool:
    return tokens[at] in _LOOPS and tokens[at - 1 : at + 2 : 2] == [".", "("]


def _loop_depths(tokens: list[str]) -> Iterator[int]:
    """For each token, how many loops surround it."""
    brackets: list[bool] = []  # for each open bracket, whether it is a loop's
    for at, token in enumerate(tokens):
        if token == "(":
            brackets.append(_starts_loop(tokens, at - 1))
        elif token == ")":
            brackets.pop()
        yield sum(brackets)
