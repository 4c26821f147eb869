"""What the calls of one request share: the time left to wait, and whether one was held."""

from toolcrib.calls.call import Call
from toolcrib.calls.policy import Refused
from toolcrib.calls.prepare import Ready
from toolcrib.calls.rules import rules_for
from toolcrib.core.errors import ToolError
from toolcrib.toolkit.schema_tool import names_of


class Turn:
    def __init__(self, call: Call) -> None:
        policy = call.profile.policy
        self.wait_left = policy.approval_wait_seconds if call.wait is None else call.wait
        """Seconds that all of its held calls together may still wait for decisions."""
        self._stops = policy.hold_stops_turn
        self._stopped = False
        self.resumes = bool(self.wait_left) or self._stops
        """Whether a repeat of a held call gets its end. Otherwise it gets its first reply."""

    def left_undone(self) -> None:
        """One of its calls needed approval, and has not had it."""
        self._stopped = self._stops

    def check(self, ready: Ready) -> None:
        if self._stopped and ready.action.effect != "read":
            raise Refused(
                "SKIPPED",
                "Not run, since an earlier call of this turn needs approval and has not gone "
                "through. Once you know how that one ended, call this again if it still applies.",
            )


def may_overlap(ready: Ready | ToolError) -> bool:
    """Whether it only reads, and no earlier call of its turn can change how it is judged."""
    if isinstance(ready, ToolError):
        return True
    profile = ready.call.profile
    rules = rules_for(profile, names_of(ready.tool), ready.action.name).values()
    return ready.action.effect == "read" and not any(
        rule.then == "ask" or (rule.condition and rule.condition.names & profile.tracked)
        for rule in rules
    )
