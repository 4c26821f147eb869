"""Approving a held call: it is judged again, and runs only if it is still what was shown."""

import asyncio
from dataclasses import replace
from typing import Any, NamedTuple

from toolcrib.calls import approvals, review
from toolcrib.calls.announce import announce
from toolcrib.calls.call import Call
from toolcrib.calls.pipeline import Pipeline
from toolcrib.calls.policy import DENIED, Refused
from toolcrib.calls.prepare import Ready
from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.calls.store import Entry, for_log
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.core.jsontext import dumps
from toolcrib.core.profile import Profile
from toolcrib.core.secrets import BLANK
from toolcrib.db import Database

WAIT_SECONDS = 20


class _Judged(NamedTuple):
    entry: Entry
    """The held call as it would be shown now."""
    ready: Ready | ToolError


class Approval:
    """The approval of one held call."""

    def __init__(self, pipeline: Pipeline, db: Database, profile: Profile, held: Entry) -> None:
        self._pipeline = pipeline
        self._db = db
        self._profile = profile
        self._held = held

    async def give(self, by: str, edited: dict[str, Any] | None = None) -> Entry:
        """Approve. Returns the record once the call ends or is held again, or at WAIT_SECONDS."""
        task = self._pipeline.detach(self._decide_and_run(by, edited))
        await asyncio.wait([task], timeout=WAIT_SECONDS)
        if task.done():
            task.result()
        return await self._pipeline.find(self._held.id) or self._held

    async def _decide_and_run(self, by: str, edited: dict[str, Any] | None) -> None:
        # The profile, the tool, the settings or a file may have changed while the call waited.
        held, now = self._held, await self._judge(self._held.arguments)
        entry, ready = now if edited is None else await self._judge_edit(edited)
        if isinstance(ready, ToolError):
            return await self._fail(entry, ready, by)
        if held.shown and (isinstance(now.ready, ToolError) or now.entry.shown != held.shown):
            announce(await self._db.write(approvals.hold_again, entry, held.shown))
            return None
        await self._expose(entry)
        entry = await self._db.write(approvals.approve, entry, held.shown, by)
        return await self._pipeline.run_approved(ready, entry)

    async def _judge(self, arguments: Any) -> _Judged:
        held = self._held
        call = Call(held.caller, self._profile, held.tool, arguments, burst_tick=held.burst_tick)
        ready, decision = await self._pipeline.judge(call)
        if ready is None or decision.error:
            assert decision.error
            return _Judged(replace(held, ruling=decision.ruling or held.ruling), decision.error)
        return _Judged(await review.as_shown(held, ready, decision), ready)

    async def _judge_edit(self, edited: dict[str, Any]) -> _Judged:
        """Judge edited arguments. Raises RequestError if they may not run; the call stays held."""
        held, selector = self._held, next(iter(self._held.arguments), "")

        def adds_a_blank() -> bool:
            return dumps(edited).count(BLANK) > dumps(held.arguments).count(BLANK)

        if await off_loop_if_large([edited, held.arguments], adds_a_blank):
            message = f"{BLANK} only stands for a hidden value. Give the real one, or do not edit."
            raise RequestError(422, "INVALID_ARGUMENTS", message)
        entry, ready = await self._judge(
            {selector: held.action, **edited} if held.action else edited
        )
        if isinstance(ready, ToolError):
            status = 403 if isinstance(ready, Refused) or ready.code == "PERMISSION_DENIED" else 422
            raise RequestError(status, ready.code, f"The edited call cannot run. {ready}")
        if ready.action.name != held.action:
            raise RequestError(422, "INVALID_ARGUMENTS", f"An edit must keep the {selector}.")
        if entry.asked is None and entry.arguments != held.arguments:
            entry.approval = {**(entry.approval or {}), "asked": for_log(held.arguments)}
        return _Judged(entry, ready)

    async def _fail(self, entry: Entry, error: ToolError, by: str) -> None:
        if not isinstance(error, Refused):
            await self._expose(entry)
        entry = await self._db.write(approvals.approve, entry, self._held.shown, by)
        result = (
            {**error.result, "retryable": True} if error.code == "UNAVAILABLE" else error.result
        )
        ended = replace(entry, denied=error.code == DENIED).ended(False, result)
        await self._pipeline.log.finish(announce(ended))

    async def _expose(self, entry: Entry) -> None:
        """Record the exposure, even if no rule asks for it now: one may again."""
        conversations = self._pipeline.conversations
        if self._profile.tracked or entry.exposes is not None:
            entry.exposes = not conversations.trusts(self._profile, entry)
            await conversations.of(entry.caller).note(entry.exposes)
