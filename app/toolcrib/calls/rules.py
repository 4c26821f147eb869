"""Evaluating a profile's rules on a call. A condition that cannot be evaluated applies."""

import math
from collections.abc import Collection
from decimal import Decimal
from functools import cache, partial
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from toolcrib.calls.call import Call
from toolcrib.calls.conversations.store import Origin
from toolcrib.calls.conversations.tracker import History
from toolcrib.calls.conversations.values import MAX_VALUES, as_value
from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.calls.totals.ledger import Ledger, Question, amount_of, questions_of
from toolcrib.core.profile import Profile, Rule, matches_tool
from toolcrib.core.rules import Condition, Recall
from toolcrib.toolkit.builtin import BuiltinTool, PolicySubject
from toolcrib.toolkit.tool import Tool

MAX_STEPS = 100_000
MAX_LOOKUPS = 10
SMALL_CHARS = 2000

_TOO_COSTLY = "It would cost too much to evaluate on these arguments."
_RECALLED_AS = {"total": float, "count": int, "held": bool, "ran": bool}

Outcomes = dict[str, bool | str]
"""By each rule's place: its condition's truth, or else the fault that makes it apply."""


class AppliedRule(NamedTuple):
    place: str
    rule: Rule
    fault: str | None = None
    """Why its condition could not be evaluated."""


def rules_for(profile: Profile, tool: str, action: str) -> dict[str, Rule]:
    rules = profile.all_rules.items()
    return {place: rule for place, rule in rules if matches_tool(rule.tools, tool, action)}


async def applied_rules(
    call: Call, tool: Tool[Any] | None, subject: PolicySubject, history: History, ledger: Ledger
) -> list[AppliedRule]:
    """The rules that name this subject, and whose conditions are true or cannot be evaluated."""
    rules = rules_for(call.profile, subject.tool, subject.action)
    outcomes: Outcomes = {}
    if any(rule.condition for rule in rules.values()):
        outcomes = await _Evaluation(call, tool, subject, rules, history, ledger).run()
    return [
        AppliedRule(place, rule, outcome if isinstance(outcome, str) else None)
        for place, rule in rules.items()
        if (outcome := outcomes.get(place, True))
    ]


class _Evaluation:
    """The conditions of one subject's rules, evaluated together so that they share look-ups."""

    def __init__(
        self,
        call: Call,
        tool: Tool[Any] | None,
        subject: PolicySubject,
        rules: dict[str, Rule],
        history: History,
        ledger: Ledger,
    ) -> None:
        self._call = call
        self._tool = tool
        self._subject = subject
        self._rules = rules
        self._conditions = {at: rule.condition for at, rule in rules.items() if rule.condition}
        self._history = history
        self._ledger = ledger
        questions = (each for rule in rules.values() for each in questions_of(rule))
        self._in_batch = {each: ledger.so_far(each, subject) for each in questions}
        self._variables: dict[str, Any] = {"tool": subject.tool, "action": subject.action}
        self._origins = {value: {Origin.TRUSTED} for value in subject.vouched}
        self._asked: set[str] = set()

    async def run(self) -> Outcomes:
        """CEL cannot await, so it runs again once the values that it asked for are looked up."""
        off_loop = partial(off_loop_if_large, self._call.arguments, chars=SMALL_CHARS)
        await self._ledger.load(self._in_batch)
        if any("exposed" in each.names for each in self._conditions.values()):
            self._variables["exposed"] = (await self._history.state()).exposed
        outcomes = await off_loop(self._read_variables)
        left = [place for place in self._conditions if place not in outcomes]
        for _ in range(MAX_LOOKUPS):
            outcomes |= await off_loop(partial(self._evaluate, left))
            if not self._asked:
                break
            self._origins |= await self._history.origins(self._asked)
            self._asked = set()
            left = [place for place in left if self._conditions[place].names & {"vouched", "seen"}]
        else:
            outcomes |= dict.fromkeys(left, _TOO_COSTLY)
        if passed := [at for at, it in self._conditions.items() if it.recalls and not outcomes[at]]:
            self._ledger.checks.append(partial(self._any_applies, passed))
        return outcomes

    def _any_applies(self, places: Collection[str]) -> bool:
        """It may now also ask for a value that was not looked up, which only `run` can do."""
        self._asked = set()
        return any(self._evaluate(places).values()) or bool(self._asked)

    def _read_variables(self) -> Outcomes:
        """Take what the conditions read, and return the faults of those that cannot run."""
        args, caller = arguments_of(self._tool, self._subject), self._call.caller
        given = {"user": caller.user, "group": caller.group, "claims": dict(caller.claims)}
        size_of = cache(lambda name: _size(args[name]))
        read: dict[str, Any] = {}
        self._variables["args"] = read
        faults: Outcomes = {}
        for place, each in self._conditions.items():
            fields = args.keys() if each.reads_all else args.keys() & each.fields
            others = {name: given[name] for name in each.names & given.keys()}
            if any(each.reads_all or name in each.fields for name in self._subject.unknown):
                faults[place] = "It reads an argument that is not known beforehand."
            elif _steps(each, [_size(others), *map(size_of, fields)]) > MAX_STEPS:
                faults[place] = _TOO_COSTLY
            elif any(amount_of(recall, args) is None for recall in each.recalls):
                faults[place] = "The argument that it adds up is no number."
            elif any(it not in self._ledger.answers for it in questions_of(self._rules[place])):
                per = self._rules[place].per
                faults[place] = f"The call names no {per}, or the earlier calls cannot be read."
            else:
                try:
                    read |= _plain({name: args[name] for name in fields - read.keys()})
                    self._variables |= _plain(others)
                except ValueError:
                    faults[place] = "CEL cannot hold one of the values that it reads."
        return faults

    def _evaluate(self, places: Collection[str]) -> Outcomes:
        outcomes = {}
        for place in places:
            condition = self._conditions[place]
            recalls = {
                each.function: partial(self._recall, self._rules[place], each.function)
                for each in condition.recalls
            }
            functions: dict[str, Any] = {"vouched": self._vouched, "seen": self._seen, **recalls}
            outcomes[place] = condition.evaluate(self._variables, functions)
        return outcomes

    def _recall(self, rule: Rule, function: str, *texts: str) -> object:
        question = Question(Recall.of(function, *texts), rule.per, tuple(rule.tools))
        return _RECALLED_AS[function](self._ledger.answers[question] + self._in_batch[question])

    def _vouched(self, given: Any) -> bool:
        return self._all_come_from(given, {Origin.SAID, Origin.TRUSTED})

    def _seen(self, given: Any) -> bool:
        return self._all_come_from(given, set(Origin))

    def _all_come_from(self, given: Any, origins: set[Origin]) -> bool:
        """Whether each given value has one of these origins.

        A value not yet looked up passes for now, so that the condition asks for the next.
        """
        items = given if isinstance(given, list) else [given]
        if len(items) + len(self._asked) > MAX_VALUES:
            raise ValueError(f"A rule may look up {MAX_VALUES} values.")
        values = [value for value in map(as_value, items) if value]
        self._asked.update(value for value in values if value not in self._origins)
        is_known = (origins & self._origins.get(value, origins) for value in values)
        return len(values) == len(items) and all(is_known)


def arguments_of(tool: Tool[Any] | None, subject: PolicySubject) -> dict[str, Any]:
    """`args`, with defaults. A built-in tool also has the fields of its other actions, empty."""
    args = subject.args
    if isinstance(args, BaseModel):
        return args.model_dump(by_alias=True)
    actions = tool.actions if tool else {}
    own = actions[subject.action].schema.get("properties", {}) if subject.action in actions else {}
    args = {name: field["default"] for name, field in own.items() if "default" in field} | args
    if isinstance(tool, BuiltinTool):
        schemas = [own, *(each.schema.get("properties", {}) for each in actions.values())]
        for name, field in (item for fields in schemas for item in fields.items()):
            if args.get(name) is None:
                args[name] = [] if field.get("type") == "array" else None
    return dict(args)


def _plain(value: Any) -> Any:
    """As JSON, but a decimal stays a number. Raises ValueError for what CEL would misread."""
    if isinstance(value, dict):
        return {_plain(str(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [_plain(item) for item in value]
    if isinstance(value, Decimal):
        value = float(value)
    elif value is not None and type(value) not in (str, int, float, bool):
        return _plain(to_jsonable_python(value))
    # The library ends a text at its first NUL, and NaN is neither above a limit nor below it.
    if (isinstance(value, str) and "\0" in value) or (
        isinstance(value, float) and math.isnan(value)
    ):
        raise ValueError
    return value


class _Size(NamedTuple):
    items: int
    longest_list: int
    longest_text: int


def _size(value: Any) -> _Size:
    items = longest_list = longest_text = 0
    waiting = [value]
    while waiting and items <= MAX_STEPS:
        item = waiting.pop()
        if isinstance(item, str):
            longest_text = max(longest_text, len(item))
        elif isinstance(item, dict | list | tuple | set):
            items, longest_list = items + len(item), max(longest_list, len(item))
            waiting += item.values() if isinstance(item, dict) else item
    return _Size(items, longest_list, longest_text)


def _steps(condition: Condition, sizes: list[_Size]) -> int:
    """An estimate of the condition's cost. The library limits its loops, but not their bodies."""
    items = sum(size.items for size in sizes)
    if not condition.degree:
        return items
    longest = max(condition.longest_literal, *(size.longest_list for size in sizes))
    each_step = 1 + (items + max(size.longest_text for size in sizes)) // 2000
    return int(items + longest**condition.degree * each_step)
