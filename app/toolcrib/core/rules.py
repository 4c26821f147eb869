"""A rule's condition in CEL, and what can be known about it before it runs."""

import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from toolcrib.core import times
from toolcrib.core.errors import did_you_mean

MAX_CHARS = 2000
VARIABLES = ("args", "tool", "action", "user", "group", "claims", "exposed")

_TEXT_METHODS: dict[str, Callable[[str], str]] = {
    "lowerAscii": lambda text: text.encode().lower().decode(),
    "upperAscii": lambda text: text.encode().upper().decode(),
    "trim": str.strip,
}
_ANY_VALUE = [[kind] for kind in ("STRING", "INT", "UINT", "DOUBLE", "BOOL", "NULL", "LIST", "MAP")]
# Our own functions: the type of each one's result, and those of its parameters in each overload.
_SIGNATURES = {
    **dict.fromkeys(_TEXT_METHODS, ("STRING", [["STRING"]])),
    **dict.fromkeys(("vouched", "seen"), ("BOOL", _ANY_VALUE)),
    **dict.fromkeys(("held", "ran"), ("BOOL", [["STRING"]])),
    "count": ("INT", [["STRING"]]),
    "total": ("DOUBLE", [["STRING", "STRING"]]),
}
_EXAMPLES = {
    "total": "total('amount', '30d')",
    "count": "count('15m')",
    "held": "held('email.send')",
    "ran": "ran('email.send')",
}
# Each loop's power of the list's length: the library's `map` and `filter` copy at every step.
_LOOPS = {"all": 1, "exists": 1, "exists_one": 1, "map": 2, "filter": 2}
_TOKEN = re.compile(
    r"""//[^\n]*
    | [bB]?[rR](?P<raw>\"{3}|'{3}|["']).*?(?P=raw)
    | [bB]?(?P<quote>\"{3}|'{3}|["'])(?:\\.|[^\\])*?(?P=quote)
    | \w+ | \S""",
    re.VERBOSE | re.DOTALL,
)


class Recall(NamedTuple):
    """A condition's question about earlier calls: `total`, `count`, `held` or `ran`."""

    function: str
    field: str = ""
    """The argument that `total` adds up, or the tool of `held` and `ran`."""
    window: int = 0

    @classmethod
    def of(cls, function: str, *texts: str) -> "Recall":
        if function in ("held", "ran"):
            return cls(function, texts[0])
        return cls(function, "".join(texts[:-1]), times.span(texts[-1]))


class Condition:
    """A rule's `when`, compiled. Raises ValueError, with the fix.

    The library shows no syntax tree, so fields and loops are read from the tokens.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._program = _compile(text)
        tokens = [each[0] for each in _TOKEN.finditer(text) if not each[0].startswith("//")]
        reads = {_field(tokens, at) for at, token in enumerate(tokens) if token == "args"}
        calls = [at for at in range(len(tokens)) if tokens[at + 1 : at + 2] == ["("]]
        unselected = {token for before, token in pairwise(["", *tokens]) if before != "."}
        self.names = unselected | {tokens[at] for at in calls}
        """Every variable and function that it uses is among these."""
        self.recalls = {_recall(tokens, at) for at in calls if tokens[at] in _EXAMPLES}
        totalled = (each.field.partition(".")[0] for each in self.recalls if each[0] == "total")
        self.fields = frozenset({*filter(None, reads), *totalled})
        """The arguments that it reads by name."""
        self.reads_all = None in reads
        """Whether it uses `args` as a whole."""
        self.degree = _degree(tokens)
        """With lists of n items, it takes about n ** degree steps."""
        self.longest_literal = tokens.count(",") + 1
        _refuse_twin_keys(tokens)
        _refuse_unknown_names(text)

    def evaluate(
        self, variables: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]]
    ) -> bool | str:
        """Its truth, or else its fault. The library's messages may quote an argument."""
        cel, bodies = _library(), {**_TEXT_METHODS, **functions}
        bound = [
            cel.Function(name, parameters, name in _TEXT_METHODS, bodies[name], result)
            for name in self.names & bodies.keys()
            for result, parameters in _overloads(name)
        ]
        try:
            outcome = self._program.eval(data=variables, functions=bound)
        except RuntimeError:  # as when its loops have taken 10,000 steps
            return "Its condition failed on these arguments, or would cost too much."
        if outcome.type() == cel.Type.BOOL:
            return bool(outcome.value())
        if outcome.type() != cel.Type.ERROR:
            return "Its condition is neither true nor false."
        if outcome.value().startswith("NOT_FOUND"):
            return "A field that it reads is absent. Test for that with has()."
        return "Its condition failed on these arguments."


@lru_cache(maxsize=4096)
def condition(text: str) -> Condition:
    """Compiled once, however many profiles have it."""
    return Condition(text)


@cache
def _library() -> Any:
    from cel_expr_python import cel  # 40 ms and 13 MB, which a home with no `when` is spared

    return cel


@cache
def _overloads(name: str) -> list[tuple[Any, list[Any]]]:
    types, (result, overloads) = _library().Type, _SIGNATURES[name]
    return [(getattr(types, result), [getattr(types, each) for each in it]) for it in overloads]


@cache
def _environment() -> Any:
    cel, declared = _library(), []
    for name in _SIGNATURES:
        overloads = [
            cel.Overload(f"{name}_{at}", result, parameters, name in _TEXT_METHODS)
            for at, (result, parameters) in enumerate(_overloads(name))
        ]
        declared.append(cel.FunctionDecl(name, overloads))
    return cel.NewEnv(variables=dict.fromkeys(VARIABLES, cel.Type.DYN), functions=declared)


def _compile(text: str) -> Any:
    if len(text) > MAX_CHARS:
        raise ValueError(f"This is longer than {MAX_CHARS} characters. Split it into two rules")
    try:
        # The checker of types would refuse `double(args.amount) > 100`, which evaluates.
        return _environment().compile(text, disable_check=True)
    except (RuntimeError, TypeError) as error:
        found = re.search(
            r"<input>:\d+:(\d+): (?:Syntax error: )?(.+?)(?: expecting|\n|$)", str(error)
        )
        where = f" at character {found[1]}: {found[2]}" if found else ""
        fix = "Write CEL, such as: args.amount > 100 && !(user in ['ann', 'bo'])"
        raise ValueError(f"This does not compile{where}. {fix}") from None


def _refuse_unknown_names(text: str) -> None:
    """Of all that the checker of types finds, only these are surely faults."""
    try:
        _environment().compile(text)
    except RuntimeError as error:
        if found := re.search(r"<input>:\d+:\d+: undeclared reference to '\.?(\w+)", str(error)):
            hint = did_you_mean(found[1], {*VARIABLES, *_SIGNATURES} - {found[1]})
            problem = f"There is no such variable or function: '{found[1]}'.{hint}"
            raise ValueError(f"{problem} An argument is args.NAME, and text has quotes") from None


def _refuse_twin_keys(tokens: list[str]) -> None:
    """To CEL, `0` and `0u` are one key of a map. The library would keep both."""
    triples = zip(tokens, tokens[1:], tokens[2:], strict=False)
    keys = {key.lower() for before, key, after in triples if before in "{," and after == ":"}
    if any(key.isdigit() and f"{key}u" in keys for key in keys):
        raise ValueError("This does not compile: a map has the same number as a key twice")


def _recall(tokens: list[str], at: int) -> Recall:
    """The question at this place. It must be spelled out, so that it is known what to count."""
    example = _EXAMPLES[tokens[at]]
    given = tokens[at + 2 : tokens.index(")", at)]
    texts = [text for text in map(_literal, given[::2]) if text]
    is_plain = tokens[at - 1 : at] != ["."] and {*given[1::2]} <= {","}
    if not (is_plain and len(texts) == len(given[::2]) == example.count(",") + 1):
        raise ValueError(f"{tokens[at]}() takes plain texts, as in {example}")
    return Recall.of(tokens[at], *texts)


def _literal(token: str) -> str | None:
    return token[1:-1] if re.fullmatch(r"""(["'])[^\\"']+\1""", token) else None


def _field(tokens: list[str], at: int) -> str | None:
    """The field that the `args` at this place selects, or None if it is used whole."""
    match [*tokens[at + 1 : at + 4], "", "", ""][:3]:
        case [".", name, after] if name.isidentifier() and after != "(":
            return name
        case ["[", text, "]"]:
            return _literal(text)
    return None


def _degree(tokens: list[str]) -> int:
    degree = 0
    brackets: list[bool] = []  # for each open bracket, whether it is a loop's
    for before, token in pairwise(["", *tokens]):
        if token == "(":
            if before in _LOOPS:
                degree = max(degree, sum(brackets) + _LOOPS[before])
            brackets.append(before in _LOOPS)
        elif token == ")":
            brackets.pop()
    return degree
