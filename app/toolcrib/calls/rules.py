"""Evaluating a profile's rules on a call. A condition that cannot be evaluated applies."""

from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from toolcrib.calls.call import Call
from toolcrib.calls.conversations.store import Origin
from toolcrib.calls.conversations.tracker import History
from toolcrib.calls.conversations.values import as_value
from toolcrib.core.profile import Profile, Rule, names_call
from toolcrib.core.rules import TEXT_FUNCTIONS, Condition
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.tool import Tool

MAX_STEPS = 100_000
MAX_VALUES = 1000
"""How many values the rules may look up in the conversation, for one call."""
MAX_LOOKUPS = 10

_TOO_COSTLY = "It would cost too much to evaluate on these arguments."


class Subject(NamedTuple):
    """A call under one of its names."""

    tool: Tool[Any] | None
    names: tuple[str, ...]
    action: str
    args: Any
    unknown: Collection[str] = ()


class Applies(NamedTuple):
    place: str
    rule: Rule
    fault: str | None = None
    """Why its condition could not be evaluated."""


def rules_for(profile: Profile, names: tuple[str, ...], action: str) -> dict[str, Rule]:
    rules = profile.all_rules.items()
    return {place: rule for place, rule in rules if names_call(rule.tools, names, action)}


async def applying(call: Call, subject: Subject, history: History) -> list[Applies]:
    rules = rules_for(call.profile, subject.names, subject.action)
    conditions = {rule.condition for rule in rules.values() if rule.condition}
    outcomes = await _Evaluation(call, subject, history).of(conditions) if conditions else {}
    return [
        Applies(place, rule, outcome if isinstance(outcome, str) else None)
        for place, rule in rules.items()
        if (outcome := outcomes[rule.condition] if rule.condition else True)
    ]


class _Evaluation:
    """Each condition's outcome is its truth, or else the fault that makes it apply."""

    def __init__(self, call: Call, subject: Subject, history: History) -> None:
        self._caller = call.caller
        self._subject = subject
        self._history = history
        self._origins: dict[str, set[Origin]] = {}
        self._asked: set[str] = set()

    async def of(self, conditions: Collection[Condition]) -> dict[Condition, bool | str]:
        args = _arguments(self._subject)
        outcomes: dict[Condition, bool | str] = {}
        sizes: dict[str, _Size] = {}
        read: set[str] = set()
        for each in conditions:
            fields = args.keys() if each.reads_all else args.keys() & each.fields
            sizes |= {name: _size(args[name]) for name in fields if name not in sizes}
            used = [sizes[name] for name in fields]
            used += [_size(dict(self._caller.claims))] if "claims" in each.names else []
            if any(each.reads_all or name in each.fields for name in self._subject.unknown):
                outcomes[each] = "It reads an argument that is not known beforehand."
            elif _steps(each, used) > MAX_STEPS:
                outcomes[each] = _TOO_COSTLY
            else:
                read.update(fields)
        left = [each for each in conditions if each not in outcomes]
        return outcomes | await self._evaluate(left, {name: _plain(args[name]) for name in read})

    async def _evaluate(
        self, conditions: list[Condition], args: dict[str, Any]
    ) -> dict[Condition, bool | str]:
        """CEL cannot await, so it runs again once the values that it asked for are looked up."""
        from cel import Context
        from cel.stdlib import STDLIB_FUNCTIONS

        caller, subject = self._caller, self._subject
        variables: dict[str, Any] = {"args": args, "action": subject.action, "user": caller.user}
        names = set().union(*(each.names for each in conditions))
        if "claims" in names:
            variables["claims"] = dict(caller.claims)
        if "exposed" in names:
            variables["exposed"] = (await self._history.state()).exposed
        functions = {name: STDLIB_FUNCTIONS[name] for name in names.intersection(TEXT_FUNCTIONS)}
        functions |= {"vouched": self._vouched, "seen": self._seen}
        try:
            contexts = [Context({**variables, "tool": name}, functions) for name in subject.names]
        except (ValueError, TypeError, OverflowError):
            return dict.fromkeys(conditions, "CEL cannot hold one of the arguments.")
        outcomes: dict[Condition, bool | str] = {}
        for _ in range(MAX_LOOKUPS):
            outcomes |= {each: _outcome(each, contexts) for each in conditions}
            if not self._asked:
                return outcomes
            self._origins |= await self._history.origins(self._asked)
            self._asked = set()
            conditions = [each for each in conditions if each.names & {"vouched", "seen"}]
        return outcomes | dict.fromkeys(conditions, _TOO_COSTLY)

    def _vouched(self, given: Any) -> bool:
        return self._stood_in(given, {Origin.SAID, Origin.TRUSTED})

    def _seen(self, given: Any) -> bool:
        return self._stood_in(given, set(Origin))

    def _stood_in(self, given: Any, origins: set[Origin]) -> bool:
        """A value not yet looked up passes for now, so that the condition asks for the next."""
        items = given if isinstance(given, list) else [given]
        if len(items) + len(self._asked) > MAX_VALUES:
            raise ValueError(f"A rule may look up {MAX_VALUES} values.")
        values = [value for value in map(as_value, items) if value]
        self._asked.update(value for value in values if value not in self._origins)
        is_known = (origins & self._origins.get(value, origins) for value in values)
        return len(values) == len(items) and all(is_known)


def _outcome(condition: Condition, contexts: Iterable[Any]) -> bool | str:
    # The library's own messages may quote an argument, so they stay out.
    for context in contexts:
        try:
            if (outcome := condition.execute(context)) is not False:
                return outcome is True or "Its condition is neither true nor false."
        except KeyError:
            return "A field that it reads is absent. Test for that with has()."
        except Exception as error:
            return f"Its condition failed on these arguments ({type(error).__name__})."
    return False


def _arguments(subject: Subject) -> dict[str, Any]:
    """With the defaults. A built-in tool also has the fields of its other actions, empty."""
    tool, args = subject.tool, subject.args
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


def _steps(condition: Condition, sizes: list[_Size]) -> float:
    """An estimate from above, as the library cannot be stopped once it runs."""
    items = sum(size.items for size in sizes)
    if not condition.degree:
        return items
    longest = max([condition.longest_literal, *(size.longest_list for size in sizes)])
    each_step = 1 + (items + max((size.longest_text for size in sizes), default=0)) // 2000
    return float(items + min(longest**condition.degree, MAX_STEPS + 1) * each_step)
