"""A call as a route hands it to the pipeline, as it is once validated, and its reply."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from toolcrib.calls.record import HELD, OPEN, CallRecord
from toolcrib.core import times
from toolcrib.core.caller import Caller, Owner
from toolcrib.core.profile import Profile
from toolcrib.toolkit.context import Context, Gone, never
from toolcrib.toolkit.result import File
from toolcrib.toolkit.tool import Action, Tool


@dataclass(slots=True)
class Call:
    caller: Caller
    profile: Profile
    tool: str | Tool[Any]
    """The name that the model wrote, or the tool itself."""
    arguments: Any
    """The object, or the text or bytes that should hold it."""
    key: str | None = None
    """The idempotency key."""
    burst_tick: int | None = None
    gone: Gone = never
    wait: float | None = None
    """Seconds to wait for a decision if the call is held. By default, the profile's."""
    client: object = None
    """The MCP client, for a mounted tool to send it progress and questions."""
    headers: Mapping[str, str] | None = None
    meta: Mapping[str, Any] | None = None
    """The request's headers and its MCP `_meta`, where the caller's trace is named."""
    span_attributes: Mapping[str, str] = field(default_factory=dict)
    id: str = ""
    """Given by a caller that must find the call again after a crash, and for one that was held."""
    parent_id: str | None = None
    """The call of the script that makes this one."""

    @property
    def name(self) -> str:
        return self.tool[:200] if isinstance(self.tool, str) else self.tool.name

    @property
    def owner(self) -> Owner:
        """Whose data the call reaches, and whose limits it counts towards."""
        return Owner.of_data(self.profile, self.caller)

    @property
    def in_burst(self) -> bool:
        return self.burst_tick is not None

    def new_record(self) -> CallRecord:
        record = CallRecord.of(self.caller, self.name)
        record.burst_tick, record.repairs = self.burst_tick, []
        record.id, record.parent_id = self.id or record.id, self.parent_id
        record.owner = Owner.of_calls(self.profile, self.caller).user or ""
        return record


@dataclass(slots=True)
class ValidatedCall:
    """A call with valid arguments, of a tool that its profile has."""

    call: Call
    tool: Tool[Any]
    action: Action
    args: Any
    """As the action takes them: its model, or a dict."""
    arguments: dict[str, Any]
    """As repaired JSON: what an approval shows and stores, and what a repeat is compared with."""
    preview: dict[str, Any] | None = None
    """For a call that needs approval, the whole of the preview that its approver is shown."""

    def context(self) -> Context:
        """For the tool to look at the call, before it runs."""
        call = self.call
        return Context(call.profile, burst_tick=call.burst_tick, caller=call.caller)


@dataclass(slots=True)
class Reply:
    ok: bool
    call_id: str
    result: Any
    repairs: list[str] | None = None
    files: Sequence[File] = ()
    structured: Any = None
    is_pending: bool = False

    @classmethod
    def of(cls, record: CallRecord) -> Self:
        """How the call ended, or else that it waits for approval."""
        if record.state in OPEN:
            return cls(True, record.id, pending(record), record.repairs, is_pending=True)
        files, structured = record.file_contents, record.structured
        return cls(bool(record.ok), record.id, record.result, record.repairs, files, structured)

    def body(self) -> dict[str, Any]:
        """As JSON, less its files."""
        body = {"ok": self.ok, "call_id": self.call_id, "result": self.result}
        if self.repairs:
            body["repairs"] = self.repairs
        return body


def pending(held: CallRecord) -> dict[str, Any]:
    """The result that the agent gets for a held call."""
    reason = (held.ruling or {}).get("reason")
    now = (
        "The script is paused, and its later calls have not run: a person must approve one"
        if held.waits_for
        else "Nothing has been done yet: a person must approve this call"
    )
    return {
        "status": HELD,
        "call_id": held.id,
        "expires_at": times.iso(held.held_until),
        **({"reason": reason} if reason else {}),
        **held.awaits_field,
        "message": f"{now}. It then runs by itself, so do not repeat it, and do not say that it is "
        "done. If you have creator_inbox, its replies will say how it ended.",
    }
