"""A call as every route hands it to the pipeline, and the reply that it gets."""

from dataclasses import dataclass
from typing import Any

from toolcrib.core.profile import Profile
from toolcrib.toolkit.context import Gone, never


@dataclass(slots=True)
class Call:
    profile: Profile
    tool: str
    arguments: Any
    """The object, or the text or bytes that should hold it."""
    key: str | None = None
    burst_tick: int | None = None
    gone: Gone = never
    cancellable: bool = True
    """Whether the task that awaits the reply may be cancelled."""


@dataclass(slots=True)
class Reply:
    ok: bool
    call_id: str
    result: Any
    repairs: list[str] | None = None

    def body(self) -> dict[str, Any]:
        body = {"ok": self.ok, "call_id": self.call_id, "result": self.result}
        return {**body, "repairs": self.repairs} if self.repairs else body
