"""A call as every route hands it to the pipeline, and the reply that it gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from toolcrib.calls.record import CallRecord
from toolcrib.core.caller import Caller, Owner
from toolcrib.core.profile import Profile
from toolcrib.toolkit.context import Gone, never
from toolcrib.toolkit.result import File
from toolcrib.toolkit.tool import Tool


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
class Reply:
    ok: bool
    call_id: str
    result: Any
    repairs: list[str] | None = None
    files: Sequence[File] = ()
    structured: Any = None
    is_pending: bool = False

    @classmethod
    def of(cls, ended: CallRecord, files: Sequence[File] = ()) -> Self:
        return cls(bool(ended.ok), ended.id, ended.result, ended.repairs, files, ended.structured)

    def body(self) -> dict[str, Any]:
        """As JSON, less its files."""
        body = {"ok": self.ok, "call_id": self.call_id, "result": self.result}
        if self.repairs:
            body["repairs"] = self.repairs
        return body
