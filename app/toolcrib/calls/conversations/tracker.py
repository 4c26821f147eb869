"""Keeping conversations up to date as calls run, and answering what rules ask of them."""

import logging
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from cachetools import LRUCache

from toolcrib.calls.conversations import store
from toolcrib.calls.conversations.store import Conversation, Origin, State
from toolcrib.calls.conversations.values import new_values, values_in
from toolcrib.calls.record import CallRecord
from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core.caller import Caller
from toolcrib.core.profile import Profile, matches_tool
from toolcrib.db import Connection, Database, Lookup
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.tool import Tool

log = logging.getLogger(__name__)

PHRASES = {Origin.SAID: 5000, Origin.TRUSTED: 2000, Origin.OUTSIDE: 500}
"""How many plain words and phrases are taken from one text or result."""
SMALL_CHARS = 1000
VALUES_A_WRITE = 1000

Change = Callable[[Connection], object]


class Conversations:
    def __init__(self, db: Database, find: Callable[[str], Tool[Any] | None]) -> None:
        self.db = db
        self.known = Lookup(db, store.known)
        self._states = Lookup(db, store.states)
        self._exposed: LRUCache[str, State] = LRUCache(10_000)
        self._find = find

    def of(self, caller: Caller) -> "History":
        return History(self, Conversation.of(caller))

    async def state_of(self, conversation: Conversation) -> State:
        """The stored state. That of an exposed conversation is cached, as exposure never ends."""
        state = self._exposed.get(conversation.id)
        if state is None or not state.is_recent:
            state = await self._states.get(conversation)
            assert state
            if state.exposed:
                self._exposed[conversation.id] = state
        return state

    async def said(self, profile: Profile, caller: Caller, text: str) -> None:
        """Vouch for the values in what the user said."""
        conversation = Conversation.of(caller)
        if conversation and profile.tracked - {"exposed"}:
            phrases = PHRASES[Origin.SAID]
            await self._learn(conversation, Origin.SAID, text, lambda: values_in([text], phrases))

    async def expose(self, profile: Profile, caller: Caller, record: CallRecord) -> None:
        """Mark the conversation as exposed by a stored call's result, before that is sent."""
        # A script's calls have exposed its own conversation, but another may ask for its result.
        has_run = record.has_run or (record.state == "done" and self._only_relays(record))
        exposes = profile.tracked and has_run and not self.trusts(profile, record)
        if exposes and (change := await self.of(caller).use(exposes=True)):
            await self.db.write(change)

    async def exposure_by(self, profile: Profile, record: CallRecord) -> Change | None:
        """Set whether the call's reply exposes its conversation, and return what to store first.

        A call that was held while rules asked keeps track even if none does now: one may again.
        """
        if not profile.tracked and record.exposes is None:
            return None
        record.exposes = self.exposes(profile, record)
        return await self.of(record.caller).use(record.exposes)

    def exposes(self, profile: Profile, record: CallRecord) -> bool:
        return not (self.trusts(profile, record) or self._only_relays(record))

    def _only_relays(self, record: CallRecord) -> bool:
        tool = self._find(record.tool)
        return isinstance(tool, BuiltinTool) and tool.only_relays

    def trusts(self, profile: Profile, record: CallRecord) -> bool:
        tool = self._find(record.tool)
        # The search among deferred tools shows only what the list of tools would.
        if record.tool == "tools" and (tool is None or isinstance(tool, BuiltinTool)):
            return True
        if isinstance(tool, BuiltinTool) and record.action in tool.untrusted:
            return False
        return matches_tool(profile.trusted_tools, record.tool, record.action)

    async def learn(self, profile: Profile, tool: Tool[Any], ended: CallRecord) -> None:
        """Take the values of a result that is trusted, or else that came from outside."""
        if not (profile.tracked and ended.ok and (conversation := Conversation.of(ended.caller))):
            return
        if self.trusts(profile, ended):
            origin, asked_by = Origin.TRUSTED, {"vouched", "seen"}
        elif not isinstance(tool, BuiltinTool) or ended.action in tool.from_outside:
            origin, asked_by = Origin.OUTSIDE, {"seen"}
        else:
            return
        if ended.tool == "tools" or not asked_by & profile.tracked:
            return
        result = ended.result if ended.structured is None else [ended.result, ended.structured]
        arguments = {**ended.arguments, "": ended.asked} if ended.asked else ended.arguments
        # The call has run, so its caller is answered in any case. What is not stored is unknown.
        try:
            find = partial(new_values, result, arguments, PHRASES[origin])
            await self._learn(conversation, origin, [result, arguments], find)
        except Exception as error:
            log.warning("A result of %s vouches for nothing: %s", ended.tool, type(error).__name__)

    async def _learn(
        self, conversation: Conversation, origin: Origin, source: Any, find: Callable[[], list[str]]
    ) -> None:
        """Store the values that `find` takes from `source`."""

        def digests() -> list[int]:
            return list(dict.fromkeys(conversation.digest(origin, value) for value in find()))

        ids = await off_loop_if_large(source, digests, SMALL_CHARS)
        for start in range(0, len(ids), VALUES_A_WRITE):
            piece = ids[start : start + VALUES_A_WRITE]
            await self.db.write(store.learn, conversation, origin, piece)


class History:
    """One call's view of its conversation. With none, it is exposed and knows no value."""

    def __init__(self, tracker: Conversations, conversation: Conversation | None) -> None:
        self._tracker = tracker
        self._conversation = conversation
        self._state = None if conversation else State(exposed=True)

    async def state(self) -> State:
        if self._state is None:
            assert self._conversation
            self._state = await self._tracker.state_of(self._conversation)
        return self._state

    async def origins(self, values: Collection[str]) -> dict[str, set[Origin]]:
        """The origins that each of these values has in the conversation."""
        seq, conversation = (await self.state()).seq, self._conversation
        if seq is None or conversation is None or not values:
            return {value: set() for value in values}
        ids = {
            value: {conversation.digest(each, value): each for each in Origin} for value in values
        }
        question = seq, frozenset(id for each in ids.values() for id in each)
        found = await self._tracker.known.get(question) or set()
        return {value: {each[id] for id in found & each.keys()} for value, each in ids.items()}

    async def use(self, exposes: bool) -> Change | None:
        """The write which notes that the conversation goes on. None if that is stored already."""
        if self._conversation:
            state = await self.state()
            if (exposes and not state.exposed) or not state.is_recent:
                return partial(store.use, conversation=self._conversation, exposes=exposes)
        return None
