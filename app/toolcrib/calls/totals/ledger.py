"""One call's dealings with the totals: what its rules read of them, and what it adds."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

from toolcrib.calls.call import Call
from toolcrib.calls.record import CallRecord
from toolcrib.calls.store import held_tools
from toolcrib.calls.totals import store
from toolcrib.calls.totals.store import Series
from toolcrib.core import times
from toolcrib.core.errors import Unavailable
from toolcrib.core.profile import Rule, matches_tool
from toolcrib.core.rules import Recall
from toolcrib.db import Connection, Database, lock, lock_user
from toolcrib.db.rows import digest
from toolcrib.toolkit.builtin import PolicySubject

log = logging.getLogger(__name__)

KEPT = 31 * times.DAY
"""Or the profile's longest window. So a window can be lengthened, up to here, with no gap."""
RAN_KEPT = 366 * times.DAY
_REFUSALS = {"INVALID_ARGUMENTS", "NOT_FOUND", "PERMISSION_DENIED", "CONFLICT", "RATE_LIMITED"}
"""With these, a tool says that it did not do what was asked."""


class TotalsMoved(Exception):
    """Other calls have added so much since this one was judged that a rule now applies."""


class Question(NamedTuple):
    recall: Recall
    per: str
    tools: tuple[str, ...]


def questions_of(rule: Rule) -> list[Question]:
    recalls = rule.condition.recalls if rule.condition else ()
    return [Question(each, rule.per, tuple(rule.tools)) for each in recalls]


def amount_of(recall: Recall, args: dict[str, Any]) -> Fraction | None:
    """What a call adds: nothing for an absent or negative value, and None for no number."""
    if recall.function != "total":
        return Fraction(1)
    with suppress(TypeError, ValueError, OverflowError, AttributeError):
        value: Any = args
        for key in recall.field.split("."):
            value = None if value is None else value.get(key)
        # By way of its shortest decimal, so that 0.1 and 0.2 make 0.3.
        return max(Fraction(repr(float(0 if value is None else value))), Fraction(0))
    return None


class Ledger:
    def __init__(self, db: Database, call: Call) -> None:
        self.answers: dict[Question, Fraction] = {}
        self.checks: list[Callable[[], bool]] = []
        """Each says whether some rules that let the call pass would apply, by `answers`."""
        self.now = times.now
        self._db = db
        self._caller = call.caller
        self._profile = call.profile
        self._call_id = call.id
        self._names: list[str] = []
        self._adds: dict[tuple[str, Series], Fraction] = defaultdict(Fraction)
        self._added: dict[tuple[str, Series], int] = {}

    @property
    def is_used(self) -> bool:
        return bool(self._adds or self.checks)

    async def load(self, questions: Iterable[Question]) -> None:
        """Read the answers. One that cannot be had stays out of `answers`."""
        if new := {each for each in questions if each not in self.answers and self._key_of(each)}:
            with suppress(Unavailable):
                self.answers |= await self._db.read(self._read, new)

    def so_far(self, question: Question, subject: PolicySubject) -> Fraction:
        """What the earlier items of a batch add, such as the notes of one `bulk_add`."""
        name = f"{subject.tool}.{subject.action}"
        if not question.recall.window or self._names[:1] in ([], [name]):
            return Fraction(0)
        same = self._key_of(question), self._names[0], name
        return sum((n for (_, series), n in self._adds.items() if series[:3] == same), Fraction(0))

    def note(self, subject: PolicySubject, rules: Iterable[Rule], args: dict[str, Any]) -> None:
        """Take in one of the call's subjects. The first is the call itself, which counts once."""
        name = f"{subject.tool}.{subject.action}"
        if self._names[:1] != [name]:
            self._names.append(name)
            adds = {
                (question.recall.function, series): amount_of(question.recall, args)
                for rule in rules
                for question in questions_of(rule)
                if question.recall.window
                for series in self._series(question.recall, [question.per], name)
            }
            for key, amount in adds.items():
                self._adds[key] += amount or 0

    def take(self, db: Connection) -> None:
        """Count the call, under a lock. Raises TotalsMoved."""
        self._lock(db, (series for _, series in self._adds))
        self.answers = self._read(db, self.answers)
        if any(applies() for applies in self.checks):
            raise TotalsMoved
        keep = max(KEPT, *(each.window for each in self._profile.recalls))
        for key, amount in self._adds.items():
            self._added[key] = store.add(db, key[1], amount, self.now(), keep)

    async def settle(self, ended: CallRecord, effect: str) -> None:
        """Note a success for `ran`, or take back what a failed call surely did not do.

        A call that its tool refuses adds to no total. It still counts, as an attempt.
        """
        never_ran = ended.error and (ended.result.get("retryable") or ended.error == "NEEDS_LOGIN")
        did_nothing = ended.error and (effect == "write" or ended.error in _REFUSALS)
        undone = [key for key in self._added if never_ran or (did_nothing and key[0] == "total")]
        asked = [each.field for each in self._profile.recalls if each.function == "ran"]
        ran = [
            series
            for name in {*self._names}
            if ended.ok and any(matches_tool([each], *name.rsplit(".", 1)) for each in asked)
            for series in self._series(Recall("ran"), ["conversation", "user"], name)
        ]

        def settle(db: Connection) -> None:
            self._lock(db, [*ran, *(series for _, series in undone)])
            for key in undone:
                store.take_back(db, key[1], self._adds[key], self._added[key])
            for series in ran:
                store.add(db, series, Fraction(1), self.now(), RAN_KEPT)

        try:
            if ran or undone:
                await self._db.write(settle)
        except Unavailable as error:  # the call has run, so its caller is answered in any case
            log.warning("The rules do not know how a call of %s ended. %s", ended.tool, error)

    def held(self, db: Connection) -> Collection[tuple[str, str]]:
        return held_tools(db, self._caller, but=self._call_id)

    def _read(self, db: Connection, questions: Iterable[Question]) -> dict[Question, Fraction]:
        return {each: self._answer(db, each) for each in questions}

    def _answer(self, db: Connection, question: Question) -> Fraction:
        function, field, window = question.recall
        if function == "held":
            return Fraction(any(matches_tool([field], *each) for each in self.held(db)))
        tools = question.tools if window else [field]
        sums = store.sums(db, str(self._key_of(question)), self.now() - window if window else 0)
        # A call that the rule names under two names, such as reply and send, counts once.
        by_call: dict[str, Fraction] = defaultdict(Fraction)
        for (called, judged_as), amount in sums.items():
            if matches_tool(tools, *judged_as.rsplit(".", 1)):
                by_call[called] = max(by_call[called], amount)
        return sum(by_call.values(), Fraction(0))

    def _key_of(self, question: Question) -> str | None:
        """None if the question is about a group or conversation, and the call names none."""
        recall, per, _ = question
        if not recall.window:
            recall, per = Recall("ran"), "conversation" if self._caller.conversation else "user"
        return next((series.key for series in self._series(recall, [per], "")), None)

    def _series(self, recall: Recall, pers: list[str], judged_as: str) -> list[Series]:
        """The series that a call adds to. The first is the one that it reads."""
        caller, whose = self._caller, []
        if "conversation" in pers and caller.conversation is not None:
            whose.append((caller.user, f"conversation {caller.conversation}"))
        if "group" in pers and caller.group is not None:
            whose.append((None, f"group {caller.group}"))
        if "user" in pers and caller.user is not None:
            whose.append((caller.user, ""))
        # A call with no user reads the whole profile's. With `per_user`, there is no such call.
        if "profile" in pers or ("user" in pers and not self._profile.per_user):
            whose.append((None, ""))
        called = self._names[0] if self._names else ""
        return [
            Series(digest([caller.profile, user, part, *recall[:2]]), called, judged_as, user)
            for user, part in whose
        ]

    def _lock(self, db: Connection, series: Iterable[Series]) -> None:
        lock_user(db, self._caller.user)
        for key in sorted({each.key for each in series}):
            lock(db, f"totals/{key}")
