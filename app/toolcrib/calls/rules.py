"""Evaluating a profile's rules on a call. A condition that cannot be evaluated applies."""

from collections.abc import Collection
from decimal import Decimal
from functools import cache, partial
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from toolcrib.calls.call import Call
from toolcrib.calls.conversations.store import Origin
from toolcrib.calls.conversations.tracker import History
from toolcrib.calls.conversations.values import as_value
from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core.profile import Profile, Rule, matches_tool
from toolcrib.core.rules import TEXT_FUNCTIONS, Condition
from toolcrib.toolkit.builtin import BuiltinTool, PolicySubject
from toolcrib.toolkit.tool import Tool

MAX_STEPS = 100_000
MAX_VALUES = 1000
"""How many values the rules may look up in the conversation, for one call."""
MAX_LOOKUPS = 10
SMALL_CHARS = 2000

_MATCH_STEPS = 80
"""The library compiles the pattern again at each call of `matches`."""
_COPIES_A_STEP = 10
"""It also copies a list each time that a condition reads it."""

_TOO_COSTLY = "It would cost too much to evaluate on these arguments."

Outcomes = dict[Condition, bool | str]
"""Each condition's truth, or else the fault that makes its rule apply."""


class AppliedRule(NamedTuple):
    place: str
    rule: Rule
    fault: str | None = None
    """Why its condition could not be evaluated."""


def rules_for(profile: Profile, tool: str, action: str) -> dict[str, Rule]:
    rules = profile.all_rules.items()
    return {place: rule for place, rule in rules if matches_tool(rule.tools, tool, action)}


async def applied_rules(
    call: Call, tool: Tool[Any] | None, subject: PolicySubject, history: History
) -> list[AppliedRule]:
    """The rules that name this subject, and whose conditions are true or cannot be evaluated."""
    if not (rules := rules_for(call.profile, subject.tool, subject.action)):
        return []
    conditions = {rule.condition for rule in rules.values() if rule.condition}
    outcomes = await _Evaluation(call, tool, subject, history).run(conditions) if conditions else {}
    return [
        AppliedRule(place, rule, outcome if isinstance(outcome, str) else None)
        for place, rule in rules.items()
        if (outcome := outcomes[rule.condition] if rule.condition else True)
    ]


class _Evaluation:
    """The conditions of one subject's rules, evaluated together so that they share look-ups."""

    def __init__(
        self, call: Call, tool: Tool[Any] | None, subject: PolicySubject, history: History
    ) -> None:
        self._call = call
        self._tool = tool
        self._subject = subject
        self._history = history
        self._origins = {value: {Origin.TRUSTED} for value in subject.vouched}
        self._asked: set[str] = set()

    async def run(self, conditions: Collection[Condition]) -> Outcomes:
        """CEL cannot await, so it runs again once the values that it asked for are looked up."""
        off_loop = partial(off_loop_if_large, self._call.arguments, chars=SMALL_CHARS)
        args, outcomes = await off_loop(partial(self._readable_arguments, conditions))
        left = [each for each in conditions if each not in outcomes]
        variables = await self._variables(left)
        try:
            context = await off_loop(partial(self._context, {**variables, "args": args}))
        except (ValueError, TypeError, OverflowError):
            return outcomes | dict.fromkeys(left, "CEL cannot hold one of the arguments.")
        for _ in range(MAX_LOOKUPS):
            for each in left:
                outcomes[each] = await off_loop(partial(_outcome, each, context))
            if not self._asked:
                return outcomes
            self._origins |= await self._history.origins(self._asked)
            self._asked = set()
            left = [each for each in left if each.names & {"vouched", "seen"}]
        return outcomes | dict.fromkeys(left, _TOO_COSTLY)

    def _readable_arguments(
        self, conditions: Collection[Condition]
    ) -> tuple[dict[str, Any], Outcomes]:
        """The arguments that will be read, and the faults of the conditions that cannot run."""
        args = _arguments(self._tool, self._subject)
        size_of = cache(lambda name: _size(args[name]))
        faults: Outcomes = {}
        read: set[str] = set()
        for each in conditions:
            fields = args.keys() if each.reads_all else args.keys() & each.fields
            claims = dict(self._call.caller.claims) if "claims" in each.names else {}
            if any(each.reads_all or name in each.fields for name in self._subject.unknown):
                faults[each] = "It reads an argument that is not known beforehand."
            elif _steps(each, {name: size_of(name) for name in fields}, _size(claims)) > MAX_STEPS:
                faults[each] = _TOO_COSTLY
            else:
                read.update(fields)
        return {name: _plain(args[name]) for name in read}, faults

    async def _variables(self, conditions: Collection[Condition]) -> dict[str, Any]:
        caller = self._call.caller
        variables: dict[str, Any] = {"action": self._subject.action, "user": caller.user}
        if any("claims" in each.names for each in conditions):
            variables["claims"] = dict(caller.claims)
        if any("exposed" in each.names for each in conditions):
            variables["exposed"] = (await self._history.state()).exposed
        return variables

    def _context(self, variables: dict[str, Any]) -> Any:
        from cel import Context

        functions = {**TEXT_FUNCTIONS, "vouched": self._vouched, "seen": self._seen}
        return Context({**variables, "tool": self._subject.tool}, functions)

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


def _outcome(condition: Condition, context: Any) -> bool | str:
    # The library's own messages may quote an argument, so they stay out.
    try:
        outcome = condition.execute(context)
    except KeyError:
        return "A field that it reads is absent. Test for that with has()."
    except Exception as error:
        return f"Its condition failed on these arguments ({type(error).__name__})."
    return outcome if isinstance(outcome, bool) else "Its condition is neither true nor false."


def _arguments(tool: Tool[Any] | None, subject: PolicySubject) -> dict[str, Any]:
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
    """As JSON, but a decimal stays a number."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [_plain(item) for item in value]
    if isinstance(value, Decimal):
        return float(value)
    return value if type(value) in (str, int, float, bool) else to_jsonable_python(value)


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


def _steps(condition: Condition, fields: dict[str, _Size], claims: _Size) -> int:
    """An estimate of the condition's cost, as the library cannot be stopped once it runs."""
    sizes = [*fields.values(), claims]
    items = sum(size.items for size in sizes)
    if not condition.degree:
        return items
    longest = max(condition.longest_literal, *(size.longest_list for size in sizes))
    each_step = 1 + (items + max(size.longest_text for size in sizes)) // 2000
    costs = [longest**condition.degree * each_step]
    if condition.matches_in_loop:
        costs.append(longest * _MATCH_STEPS)
    for field, depth in condition.reads:
        copied = sum(size.items for name, size in fields.items() if field in (name, None))
        costs.append(longest**depth * (copied // _COPIES_A_STEP))
    return items + int(max(costs))
