"""The record of one call: its states, and the forms in which it is stored and shown."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from toolcrib.auth.identity import ANY_APPROVER
from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core import times
from toolcrib.core.caller import Caller
from toolcrib.core.limits import LOG_CHARS, RESULT_CHARS, fit, is_surely_longer
from toolcrib.core.secrets import BLANK, redact
from toolcrib.db.columns import Encoded, json_text
from toolcrib.db.rows import digest, random_tail
from toolcrib.toolkit.result import File

log = logging.getLogger("toolcrib.calls")

HELD, RUNNING = "pending_approval", "running"
OPEN = (HELD, RUNNING)
ENDED = ("done", "rejected", "expired", "unknown")
CUT = "The log keeps 4 KB."
REPEAT_WINDOW = times.DAY
REDACTED = (
    f"This is the stored copy of the result. Each {BLANK} stands for a value that looks like a "
    "secret, and was not stored. Do not use it, or write it back, as if it were that value."
)
Stored = dict[str, Any]
Key = tuple[str, str, str | None, int | None]


def id_at(instant: int, tail: str = "") -> str:
    """An id starts with its time, so the primary key also serves for order, paging and age."""
    return f"{max(instant, 0):015x}{tail}"


def new_call_id(instant: int) -> str:
    return id_at(instant, random_tail())


def time_of(call_id: str) -> int | None:
    return int(call_id[:15], 16) if re.fullmatch("[0-9a-f]{24}", call_id) else None


def for_log(value: Any) -> Any:
    """Cut, and with no secrets. The first cut only bounds the search for them."""
    return fit(redact(fit(value, 4 * LOG_CHARS, CUT)), LOG_CHARS, CUT)


async def uncut(arguments: Any) -> tuple[Encoded, int | None]:
    """A change's `logged` and `long_bytes`."""
    text = await off_loop_if_large(arguments, lambda: json_text(redact(arguments)), LOG_CHARS)
    return Encoded(text), len(text) - LOG_CHARS if len(text) > LOG_CHARS else None


def _with_note(result: Any, **note: Any) -> dict[str, Any]:
    """A note goes in the result itself, since that is all that a model gets on any route."""
    return {**(result if isinstance(result, dict) else {"result": result}), **note}


def _logged(value: Any) -> Any:
    """`for_log`, with one encoding for the many values that it would leave as they are."""
    is_small = value is not None and not is_surely_longer(value, LOG_CHARS)
    if is_small and len(text := json_text(value)) <= LOG_CHARS and redact(value) == value:
        return Encoded(text)
    return for_log(value)


@dataclass
class CallRecord:
    profile: str
    tool: str
    arguments: Any
    action: str = ""
    id: str = ""
    state: str = RUNNING
    ok: bool | None = None
    denied: bool = False
    result: Any = None
    repairs: list[str] | None = None
    burst_tick: int | None = None
    started_at: int = field(default_factory=times.now)
    duration_ms: float | None = None
    due_at: int | None = None
    """When its approval expires, its lease runs out or, once ended, no repeat can need it."""
    key: str | None = None
    """The idempotency key. `key_id` is that of the caller's API key."""
    key_index: int | None = None
    key_count: int | None = None
    """This call's place in its turn, and that turn's size."""
    fingerprint: str | None = None
    held_until: int | None = None
    repeats: str | None = None
    """The held call that this one asked for again."""
    decided_by: str | None = None
    decided_at: int | None = None
    original: dict[str, Any] | None = None
    user_id: str | None = None
    group_id: str | None = None
    owner: str = ""
    """The user, if idempotency keys are each user's own. Empty if the profile's share them."""
    conversation: str | None = None
    key_id: str | None = None
    claims: dict[str, Any] | None = None
    """A token's claims, kept only while the call is held: its rules may ask again."""
    trace_id: str | None = None
    span_id: str | None = None
    files: list[dict[str, Any]] | None = None
    """References to the result's files. `calls.files` has the bytes."""
    structured: Any = None
    ruling: dict[str, Any] | None = None
    """The rule that held or denied the call: its place in the profile, and its reason."""
    exposes: bool | None = None
    """Whether its reply exposes its conversation. None if no rule asked to keep track."""
    approval: dict[str, Any] | None = None
    """What only a held call has. `calls.approvals` explains the keys."""
    parent_id: str | None = None
    """The call of the script that made this one."""
    waits_for: str | None = None
    """The held call in which this script is paused."""
    long_bytes: int | None = None
    """Set if the log has a change's arguments uncut: how far they go past its usual size."""

    # These two are no columns.
    logged: Encoded | None = None
    """The uncut arguments with no secrets, made ready off the writer's thread."""
    file_contents: Sequence[File] = ()
    """The result's files, if the call has just run or they have been loaded."""

    def __post_init__(self) -> None:
        self.id = self.id or new_call_id(self.started_at)

    def copy(self) -> Self:
        """As `copy.copy`, at a fifth of its cost, which every call pays."""
        same = object.__new__(type(self))
        same.__dict__ = self.__dict__.copy()
        return same

    @classmethod
    def of(cls, caller: Caller, tool: str) -> "CallRecord":
        """The record of a call that has just arrived."""
        record = cls(caller.profile, tool, None, user_id=caller.user, group_id=caller.group)
        record.conversation, record.key_id = caller.conversation, caller.key
        return record

    @property
    def name(self) -> str:
        return f"{self.tool}.{self.action}" if self.action else self.tool

    @property
    def is_reserved(self) -> bool:
        """Whether this running call has its row already, with a lease."""
        return self.due_at is not None

    @property
    def whole_key(self) -> Key:
        return self.profile, self.owner, self.key, self.key_index

    @property
    def caller(self) -> Caller:
        return Caller(
            self.profile,
            self.user_id,
            group=self.group_id,
            conversation=self.conversation,
            key=self.key_id,
            claims=self.claims or {},
            bound=bool(self.owner),
            confirms_by_mcp=(self.approval or {}).get("by_mcp", False),
        )

    @property
    def content_digest(self) -> str | None:
        """A digest of what the held call would do."""
        return (self.approval or {}).get("shown")

    @property
    def shown(self) -> str | None:
        """A digest of its content and its deciders, to which a decision is bound."""
        is_usual = self.deciders == [ANY_APPROVER]
        return self.content_digest if is_usual else digest([self.content_digest, self.deciders])

    @property
    def deciders(self) -> list[str]:
        return list((self.approval or {}).get("by", [ANY_APPROVER]))

    @property
    def approved(self) -> dict[str, str]:
        """For each decider that has approved the call as it now is, the person's name."""
        return dict((self.approval or {}).get("approved", {}))

    @property
    def needs_approval(self) -> bool:
        """Whether it has deciders, and not all of them have approved it as it now is."""
        return self.approval is not None and not self.approved.keys() >= set(self.deciders)

    @property
    def awaits(self) -> list[str]:
        """Who can decide it now. Once all have approved, any of them may try it again."""
        if not self.may_run or self.waits_for:
            return []
        return [each for each in self.deciders if each not in self.approved] or self.deciders

    @property
    def awaits_field(self) -> dict[str, Any]:
        """`awaits` for a result or an event, which have it only if a rule names a decider."""
        return {} if self.deciders == [ANY_APPROVER] else {"awaits": self.awaits}

    @property
    def asked(self) -> Any:
        """The agent's own arguments, if the approver edited them."""
        return (self.approval or {}).get("asked")

    @property
    def changed_by(self) -> str | None:
        return (self.approval or {}).get("changed_by")

    @property
    def error(self) -> str | None:
        return (
            self.result.get("error") if self.ok is False and isinstance(self.result, dict) else None
        )

    @property
    def has_run(self) -> bool:
        """Whether its result may hold anything from its tool."""
        return self.state in ("done", "unknown") and not self.denied and self.exposes is not False

    @property
    def retryable(self) -> bool:
        """Whether it was approved, surely had no effect, and may be approved again."""
        if not (self.state == "done" and self.content_digest and self.due_at and self.error):
            return False
        if self.parent_id:
            return False  # its script has been told that it failed, and has gone on
        return self.result.get("retryable") is True and (self.held_until or 0) > times.now()

    def ended(self, ok: bool, result: Any, state: str = "done") -> "CallRecord":
        now = times.now()
        asked_again = self.key is not None or self.held_until is not None
        # An approved call's time is its run, not its wait.
        duration = (now - (self.decided_at or self.started_at)) / 1000
        ended = self.copy()
        ended.state, ended.ok = state, ok
        # A script needs the result in its own shape, and tells of the edit itself.
        is_edited = state == "done" and self.asked is not None and not self.parent_id
        ended.result = self._with_edit(result) if is_edited else result
        ended.due_at = now + REPEAT_WINDOW if asked_again else None
        ended.duration_ms = duration if state == "done" else None
        return ended

    def paused(self, held: "CallRecord", progress: dict[str, Any]) -> "CallRecord":
        """A script that waits for one of its calls. With no `due_at`, it is in nobody's queue."""
        paused = self.copy()
        paused.state, paused.due_at, paused.waits_for = HELD, None, held.id
        paused.held_until, paused.claims = held.held_until, held.claims
        paused.ruling = {"reason": (held.ruling or {}).get("reason")}
        paused.approval = {
            "asked": self.asked,
            "script": progress,
            "by_mcp": held.caller.confirms_by_mcp,
        }
        return paused

    def _with_edit(self, result: Any) -> dict[str, Any]:
        asked, ran = self.asked, for_log(self.arguments)
        if isinstance(asked, dict) and isinstance(ran, dict):
            same = {name for name in asked.keys() & ran.keys() if asked[name] == ran[name]}
            asked, ran = ({k: v for k, v in each.items() if k not in same} for each in (asked, ran))
        return _with_note(result, edited_by_approver={"asked": asked, "ran": ran})

    @property
    def may_run(self) -> bool:
        """Whether an approver can still have it run."""
        return self.state == HELD or self.retryable

    @property
    def is_redacted(self) -> bool:
        """Whether this stored result lacks secrets that the tool gave."""
        return isinstance(self.result, dict) and self.result.get("redacted") == REDACTED

    def as_stored(self) -> Stored:
        """Arguments stay whole while they may run, and a result uncut while it may be asked for.

        No result is stored with its secrets, so one that had any says so to whoever asks again.
        But a paused script must get its call's true result, which is kept until it goes on.
        """
        row = {**self.__dict__, "repairs": redact(self.repairs) if self.repairs else None}
        del row["file_contents"]
        logged = row.pop("logged")
        if self.may_run:
            row["long_bytes"] = None
        else:
            is_stored_uncut = self.long_bytes is not None  # and so blanked already
            row["arguments"] = logged or (
                self.arguments if is_stored_uncut else _logged(self.arguments)
            )
            row["approval"] = None if self.asked is None else {"asked": self.asked}
            row["claims"] = None
        if self.due_at is None:
            row["result"], row["structured"] = _logged(self.result), None
        else:
            # MCP's form repeats the result. It is left out where it is too long to search.
            is_long = is_surely_longer(self.structured, 2 * RESULT_CHARS)
            row["structured"] = structured = None if is_long else self.structured
            if (blanked := redact([self.result, structured])) != [self.result, structured]:
                row["result"], row["structured"] = _with_note(blanked[0], redacted=REDACTED), None
                if self.parent_id and not self.is_redacted:
                    row["approval"] = {"asked": self.asked, "for_script": self.result}
        return row

    def view(self, *, listed: bool = False, to_decide: bool = False) -> dict[str, Any]:
        """For the operator. In a list, an excerpt stands for long arguments.

        Secrets are blanked, except for whoever is to decide the call, who must see all of it.
        """
        approval, ruling = self.approval or {}, self.ruling or {}
        arguments, is_cut = self._arguments_to_show(listed)
        preview = approval.get("preview")
        if self.may_run and not to_decide:
            arguments, preview = redact(arguments), redact(preview)
        return {
            "call_id": self.id,
            "profile": self.profile,
            "user": self.user_id,
            "group": self.group_id,
            "conversation": self.conversation,
            "key": self.key_id,
            "trace_id": self.trace_id,
            "parent_id": self.parent_id,
            "waits_for": self.waits_for,
            "tool": self.tool,
            "action": self.action or None,
            "arguments": arguments,
            "truncated": is_cut,
            "asked_arguments": self.asked,
            "result": redact(self.result),
            "files": self.files or [],
            "ok": self.ok,
            "error": self.error,
            "state": self.state,
            "started_at": times.iso(self.started_at),
            "duration_ms": self.duration_ms,
            "repairs": self.repairs or [],
            "exposes": self.exposes,
            **{name: ruling.get(name) for name in ("rule", "when", "reason", "fault")},
            "preview": preview,
            "shown": self.shown,
            "awaits": self.awaits,
            "approved": self.approved,
            "held_again": self.state == HELD and approval.get("held_again", False),
            "retryable": self.retryable,
            "expires_at": times.iso(self.held_until),
            "decided_by": self.decided_by,
            "decided_at": times.iso(self.decided_at),
        }

    def _arguments_to_show(self, listed: bool) -> tuple[Any, bool]:
        """The arguments, and whether they are cut."""
        if self.may_run:
            excerpt = (self.approval or {}).get("excerpt") if listed else None
            return excerpt or self.arguments, excerpt is not None
        if self.long_bytes is not None and self.logged is None:  # as stored, and so blanked
            return self.arguments, listed and self.long_bytes + LOG_CHARS > RESULT_CHARS
        return redact(self.arguments), CUT in json_text(self.arguments)


def announce(record: CallRecord) -> CallRecord:
    """Write the call's line in the service's log, without its arguments and result."""
    # A line for each plain success would cost a fifth of a small call, and say nothing new.
    level = logging.DEBUG if record.ok and record.decided_by is None else logging.INFO
    if not log.isEnabledFor(level):
        return record
    fields = {
        "call_id": record.id,
        "profile": record.profile,
        "tool": record.tool,
        "action": record.action or None,
        "state": record.state,
        "ok": record.ok,
        "error": record.error,
        "duration_ms": record.duration_ms,
        "decided_by": record.decided_by,
    }
    log.log(level, "call", extra={"fields": fields})
    return record
