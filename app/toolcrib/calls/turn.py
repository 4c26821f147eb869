"""What the calls of one request share: their order, the time to wait, and whether to go on."""

import asyncio
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

from toolcrib.calls.call import Call, Reply, ValidatedCall
from toolcrib.calls.guard import may_object
from toolcrib.calls.policy import Refused
from toolcrib.calls.record import CallRecord
from toolcrib.calls.rules import rules_for
from toolcrib.toolkit.tool import Tool


class Turn:
    """The calls are validated together. Then neighbouring reads overlap, and all else queues."""

    def __init__(self, calls: Sequence[Call], is_admitted: bool = False) -> None:
        policy = calls[0].profile.policy
        self.size = len(calls)
        self.is_admitted = is_admitted
        self.wait_left = policy.approval_wait_seconds if calls[0].wait is None else calls[0].wait
        """Seconds that all of its held calls together may still wait for decisions."""
        self.repeat_gets_outcome = bool(self.wait_left) or policy.hold_stops_turn
        """Whether a repeat of a held call gets its end. Otherwise it gets its first reply."""
        self.has_changed = False
        """Whether a call may have changed something, so that the turn cannot be sent again."""
        self.replies: dict[str, asyncio.Task[Reply]] = {}
        """By the calls' ids, in the model's order."""
        self._stops = policy.hold_stops_turn
        self._stopped_by: str | None = None
        self._overlaps: dict[str, bool] = {}
        """For each call that has been validated, whether it may run beside its neighbours."""
        self._all_validated = asyncio.Event()

    async def wait_for_earlier(self, record: CallRecord, valid: ValidatedCall | None) -> None:
        """Return when this call may go on. `valid` is None for one that is refused.

        None goes on before all are validated, so that a 409 comes before anything has run.
        """
        if self.size == 1 or record.id in self._overlaps:
            return
        self._overlaps[record.id] = valid is None or _may_overlap(valid)
        if len(self._overlaps) == self.size:
            self._all_validated.set()
        await self._all_validated.wait()
        earlier = list(takewhile(record.id.__ne__, self.replies))
        # A read does not wait for the reads just before it.
        while earlier and self._overlaps[record.id] and self._overlaps[earlier[-1]]:
            earlier.pop()
        for call_id in earlier:
            await self.replies[call_id]
            self.has_changed |= not self._overlaps[call_id]

    def abandon(self) -> None:
        """If the request has failed before all calls were validated, end those that wait.

        A call that is alone has not waited, and may be in the middle of a change.
        """
        if self.size > 1 and not self._all_validated.is_set():
            for reply in self.replies.values():
                reply.cancel()

    def note(self, record: CallRecord, find: Callable[[str], Tool[Any] | None]) -> None:
        """Stop the turn if this call did not go as the model expected when it wrote the rest."""
        if record.held_until is not None and not (record.state == "done" and record.ok):
            self.stop("needs approval and has not gone through")
        elif record.asked is not None or _is_script_with_edit(record):
            self.stop("ran with other arguments, which its approver gave")
        elif not record.ok and _may_be_external(record, find):
            self.stop("failed")

    def stop(self, cause: str) -> None:
        if self._stops:
            self._stopped_by = self._stopped_by or cause

    def check(self, valid: ValidatedCall) -> None:
        """Raise Refused if the turn has stopped, and this call would change something."""
        if self._stopped_by and valid.action.effect != "read" and not valid.action.read_only:
            raise Refused(
                "SKIPPED",
                f"Not run, since an earlier call of this turn {self._stopped_by}. "
                "Read how that one ended, and write this call again if it still applies.",
            )


def _is_script_with_edit(ended: CallRecord) -> bool:
    has_paused = ended.held_until is not None
    return has_paused and isinstance(ended.result, dict) and "edited_by_approver" in ended.result


def _may_be_external(failed: CallRecord, find: Callable[[str], Tool[Any] | None]) -> bool:
    """Also if the model garbled the tool's name or its action, and may have meant such a call."""
    meant = failed.result.get("did_you_mean") if failed.denied else None
    if (tool := find(meant or failed.tool)) is None:
        return not failed.denied  # its mount has just dropped it
    known = tool.actions.get(failed.action)
    actions = [known] if known else tool.actions.values()
    return any(action.effect == "external" and not action.read_only for action in actions)


def _may_overlap(valid: ValidatedCall) -> bool:
    """Whether it only reads, and no earlier call of its turn can change how it is judged."""
    profile = valid.call.profile
    rules = rules_for(profile, valid.tool.name, valid.action.name).values()
    remembered = {"held", "ran", "total", "count", *profile.tracked}
    if valid.action.effect != "read" or may_object(
        profile, valid.tool, valid.action, valid.arguments
    ):
        return False
    return not any(
        rule.then == "ask" or (rule.condition and rule.condition.names & remembered)
        for rule in rules
    )
