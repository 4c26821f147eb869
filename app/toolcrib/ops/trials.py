"""`toolcrib test`: judging a profile's tests, or the log's calls, with nothing started or run."""

import json
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from toolcrib.calls import list_store, policy, store
from toolcrib.calls.call import Call
from toolcrib.calls.conversations.store import Conversation, State
from toolcrib.calls.conversations.tracker import History
from toolcrib.calls.names import matching
from toolcrib.calls.record import CallRecord
from toolcrib.calls.registry import SEARCH_TOOL
from toolcrib.calls.rules import rules_for
from toolcrib.calls.totals import store as totals
from toolcrib.calls.totals.ledger import Ledger
from toolcrib.calls.validation import validate
from toolcrib.core import times
from toolcrib.core.caller import Caller
from toolcrib.core.config import Source
from toolcrib.core.errors import RequestError, ToolcribError, ToolError, did_you_mean
from toolcrib.core.home import Home, sqlite_url
from toolcrib.core.profile import Profile, ProfileTest, TestedCall
from toolcrib.core.secrets import BLANK
from toolcrib.db import Connection, Database
from toolcrib.db.migrate import create_tables, migrate
from toolcrib.service import Service
from toolcrib.sources import store as pins
from toolcrib.sources.mounts import Mounts
from toolcrib.sources.python import OwnTools

FOREVER = 2**62


class ScratchHome(Home):
    """A home's files, with an empty folder for its data."""

    def __init__(self, root: Path, data: Path) -> None:
        super().__init__(root)
        self.data, self.database = data, data / "toolcrib.db"
        self.operator_key = data / "operator.key"

    @property
    def database_url(self) -> str:
        return sqlite_url(self.database)


class Verdict(NamedTuple):
    decision: str | None
    """None if the call did not get as far as a rule or the allowlist."""
    why: str = ""


REPLY = ("email", "reply")
NEEDS_IMAP = Verdict(None, "A reply's recipients come from the mail server. Test email.send.")


class Trial:
    """Judges calls one after another. Totals go to `scratch`, and exposure is kept in memory."""

    def __init__(self, service: Service, scratch: Database) -> None:
        self.now = times.now()
        self.exposed: set[Conversation | None] = set()
        self.held: list[CallRecord] = []
        self.service = service
        self.scratch = scratch

    async def judge(self, call: Call, ended: CallRecord | None = None) -> Verdict:
        """What would be decided. If the call is given as `ended`, it then counts as having run."""
        registry, record, ledger = self.service.registry, call.new_record(), _Ledger(self, call)
        try:
            call, tool = await registry.resolve(call, record)
            if tool is None or tool.name not in (*registry.tools, SEARCH_TOOL):
                hint = did_you_mean(record.tool, registry.tools) or " If it is mounted, pin it."
                return Verdict(None, f"No tool is called '{record.tool}'.{hint}")
            valid = await validate(call, tool, record)
            if (record.tool, record.action) == REPLY:
                return NEEDS_IMAP
            history = _History(self.service, call.caller, self.exposed)
            decision = await self.service.pipeline.decide(valid, None, history, ledger)
        except ToolError as error:
            if (record.tool, record.action) == REPLY and error.code != policy.DENIED:
                return NEEDS_IMAP
            decision = policy.Decision("deny", error)
        else:
            if ended:
                ledger.checks.clear()
                if ledger.is_used:
                    await self.scratch.write(ledger.take)
                await ledger.settle(ended, valid.action.effect)
                self.note_reply(call.profile, record)
        if ruling := decision.ruling:
            said = [f"by {ruling['rule']}.", ruling["reason"], ruling["fault"]]
            return Verdict(decision.verdict, " ".join(filter(None, said)))
        if decision.error and decision.error.code != policy.DENIED:
            return Verdict(None, f"{decision.error.code}: {decision.error}")
        return Verdict(decision.verdict, "by allowed_tools." if decision.error else "")

    def note_reply(self, profile: Profile, record: CallRecord) -> None:
        if self.service.pipeline.conversations.exposes(profile, record):
            self.exposed.add(Conversation.of(record.caller))


class _History(History):
    def __init__(self, service: Service, caller: Caller, exposed: Collection[object]) -> None:
        conversation = Conversation.of(caller)
        super().__init__(service.pipeline.conversations, conversation)
        self._is_exposed = conversation is None or conversation in exposed

    async def state(self) -> State:
        return (await super().state())._replace(exposed=self._is_exposed)


class _Ledger(Ledger):
    def __init__(self, trial: Trial, call: Call) -> None:
        super().__init__(trial.scratch, call)
        self.now = lambda: trial.now
        self._waiting = [
            (each.tool, each.action) for each in trial.held if _is_seen_by(each, call.caller)
        ]

    def held(self, db: Connection) -> Collection[tuple[str, str]]:
        return self._waiting


def _is_seen_by(held: CallRecord, caller: Caller) -> bool:
    if caller.conversation is None:
        return held.profile == caller.profile and caller.user in (None, held.user_id)
    return Conversation.of(held.caller) == Conversation.of(caller)


async def run(service: Service, scratch: Home, only: str | None, since: int | None) -> int:
    """Print each fault, and each failed test or changed decision. Returns the number of faults."""
    totals_db = service.db if since is None else Database(scratch.database_url)
    try:
        create_tables(totals_db)
        if since is not None:
            migrate(service.db)
        seen = await service.db.read(pins.everything)
        unknown = service.part(Mounts).use_listings({row.mount: row.tools for row in seen})
        faults = [it.detail for it in service.part(OwnTools).findings if it.level == "failure"]
        tally: Counter[str] = Counter()
        for profile, source in _sound_profiles(service, only, faults):
            for at, test in enumerate(profile.tests if since is None else ()):
                failure = await _failure_of(service, profile, test, at)
                faults += [str(source.fault(["tests", at], failure))] if failure else []
                tally["tests failed" if failure else "tests passed"] += 1
            if since is not None:
                tally += await _replay(Trial(service, totals_db), profile, since)
            tally["profiles checked"] += 1
    finally:
        for database in {service.db, totals_db}:
            await database.close()
    notes = [f"'{name}' is not pinned, so its tools' names are not checked." for name in unknown]
    counts = ", ".join(f"{what}: {count}" for what, count in tally.items())
    print(*faults, *notes, f"Faults: {len(faults)}, {counts}".rstrip(", "), sep="\n")
    return len(faults)


def _sound_profiles(
    service: Service, only: str | None, faults: list[str]
) -> Iterator[tuple[Profile, Source]]:
    """The profiles that can be read. What is wrong with any goes to `faults`."""
    entries = service.profiles.entries()
    if not entries or only not in (None, *entries):
        hint = did_you_mean(only or "", entries)
        raise ToolcribError(f"There is no such profile in {service.home.profiles}.{hint}")
    for id, entry in entries.items():
        if only in (None, id):
            faults += [entry.fault] if entry.fault else entry.warnings
            if entry.profile and entry.source:
                missed = service.part(Mounts).unknown_names(entry.profile)
                faults += [str(entry.source.fault(it.where, it.problem)) for it in missed]
                yield entry.profile, entry.source


async def _failure_of(service: Service, profile: Profile, test: ProfileTest, at: int) -> str | None:
    """Run one test on a service with a scratch home. Returns what went wrong, if anything."""
    trial, user = Trial(service, service.db), test.user or ("anyone" if profile.per_user else None)
    caller = Caller(profile.id, user, group=test.group, conversation=str(at), claims=test.claims)
    await service.db.write(totals.prune, FOREVER, FOREVER)
    for text in test.said:
        await service.pipeline.conversations.said(profile, caller, text)
    for each in test.earlier:
        whose = replace(caller, user=each.user or user, group=each.group or test.group)
        call = _call_of(service, profile, whose, each)
        verdict = await trial.judge(call, call.new_record().ended(True, None))
        if verdict.decision is None or verdict.why == "by allowed_tools.":
            return f"The earlier call of {each.tool} could not have run: {verdict.why}"
    for name in test.held:
        if not (named := list(matching([name], service.registry.tools))):
            return f"held: no tool is called '{name}'.{did_you_mean(name, service.registry.tools)}"
        trial.held += [replace(CallRecord.of(caller, it.name), action=act) for it, act in named]
    if test.exposed is not None:
        trial.exposed = {Conversation.of(caller)} if test.exposed else set()
    got, why = await trial.judge(_call_of(service, profile, caller, test))
    if got is None:
        return f"{test.tool} cannot be judged. {why}"
    failure = f"{test.tool}: expected {test.expect}, got {got} {why}".strip()
    return None if got == test.expect else failure


def _call_of(service: Service, profile: Profile, caller: Caller, given: TestedCall) -> Call:
    name, _, action = given.tool.partition(".")
    tool = service.registry.tools.get(name)
    selected = {tool.selector: action} if tool and action else {}
    return Call(caller, profile, name, {**given.arguments, **selected})


async def _replay(trial: Trial, profile: Profile, since: int) -> Counter[str]:
    """Print the logged calls since then that today's files would not decide alike.

    The calls before them are judged too, for the totals and the conversations' exposure.
    """
    tally: Counter[str] = Counter()
    start = since - max([times.DAY, *(each.window for each in profile.recalls)])
    async for record in _logged_calls(trial.service.db, profile, max(start, 0)):
        at = record.started_at
        await _end_holds(trial, profile, at)
        if (decided := _decided(record)) is None:
            if record.exposes:  # a tool's own words about wrong arguments
                trial.note_reply(profile, record)
            continue
        trial.now, arguments = at, record.asked or record.arguments
        verdict = await _judge_logged(trial, profile, record, arguments, decided == "allow")
        if decided == "ask" and record.held_until:
            trial.held.append(record)
        if at < since:
            continue
        now, why = _what_the_log_lacks(record, profile, verdict) or verdict
        is_refused_alike = record.denied or why.startswith(f"{record.error}:")
        if now == decided or (now is None and is_refused_alike):
            tally["calls decided alike"] += 1
        else:
            tally["calls decided otherwise" if now else "calls not judged"] += 1
            name = f"{profile.id} {record.tool}.{record.action}".rstrip(".")
            print(times.iso(at), record.id, f"{name}: was {decided}, now {now or 'unknown.'}", why)
    return tally


async def _end_holds(trial: Trial, profile: Profile, until: int) -> None:
    """An approved call counts from its approval, with the arguments that ran."""

    def end_of(held: CallRecord) -> int:
        return held.decided_at or held.held_until or 0

    for held in sorted((each for each in trial.held if end_of(each) <= until), key=end_of):
        trial.held.remove(held)
        if held.decided_by and held.state != "rejected":
            trial.now = end_of(held)
            await _judge_logged(trial, profile, held, held.arguments, has_run=True)


async def _judge_logged(
    trial: Trial, profile: Profile, record: CallRecord, arguments: Any, has_run: bool
) -> Verdict:
    call = Call(record.caller, profile, record.tool, arguments, burst_tick=record.burst_tick)
    try:
        return await trial.judge(call, record if has_run else None)
    except RequestError as error:  # the profile has become `per_user`
        return Verdict("deny", str(error))


async def _logged_calls(db: Database, profile: Profile, since: int) -> AsyncIterator[CallRecord]:
    only = list_store.Filter(order="oldest", profile=profile.id, since=since, limit=500)
    while True:
        records, cursor = await db.read(list_store.page, only)
        for listed in records:
            is_long = listed.arguments is None  # a list leaves long arguments out
            whole = await db.read(store.get, listed.id) if is_long else None
            yield whole or listed
        if cursor is None:
            return
        only = replace(only, cursor=cursor)


def _decided(record: CallRecord) -> str | None:
    """What the rules and the allowlist said of a logged call. None if it never came to them."""
    was_asked = record.held_until and (record.ruling or {}).get("rule")  # not only paused
    if record.repeats or record.decided_by or was_asked:
        return "ask"
    if record.denied or (record.ruling and record.error == "PERMISSION_DENIED"):
        return "deny"
    is_early = record.error in ("INVALID_ARGUMENTS", "SKIPPED", "RATE_LIMITED")
    return None if is_early or record.arguments is None else "allow"


def _what_the_log_lacks(record: CallRecord, profile: Profile, now: Verdict) -> Verdict | None:
    rules = rules_for(profile, record.tool, record.action).values()
    conditions = [rule.condition for rule in rules if rule.condition]
    ruling = record.ruling or {}
    by_guard = ruling.get("rule") == "guard" and profile.guards(record.tool, record.action)
    by_values = (
        it.text == ruling.get("when") for it in conditions if it.names & {"vouched", "seen"}
    )
    if now.decision == "allow" and (by_guard or any(by_values)):
        return Verdict(None, "It passes on all that is vouched by now, which may have come later.")
    if any("claims" in each.names for each in conditions):
        return Verdict(None, "The log keeps no claims.")
    arguments: Any = record.arguments if isinstance(record.arguments, dict) else {}
    read = {name for each in conditions for name in (arguments if each.reads_all else each.fields)}
    text = json.dumps([arguments.get(name) for name in read])
    is_partial = BLANK in text or "[truncated: " in text
    return Verdict(None, "The log has only a part of an argument.") if is_partial else None
