"""A call as every route hands it to the pipeline, and the reply that it gets."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolcrib.core.caller import Caller
from toolcrib.core.profile import Profile
from toolcrib.toolkit.context import Context, Gone, never
from toolcrib.toolkit.result import File
from toolcrib.toolkit.tool import Tool


@dataclass(slots=True)
class Call:
    caller: Caller
    profile: Profile
    tool: str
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
    route_tool: Tool[Any] | None = None
    """A tool in no list, such as the reading of a resource, which the route has authorised."""
    instead: Callable[[Any, Context], Awaitable[Any]] | None = None
    """Runs in the action's place, as a file transfer does. Such a call cannot be held."""
    unknown: Collection[str] = ()
    """Arguments that are only placeholders, such as an upload's content."""
    repairs: Sequence[str] = ()
    """What was mended before the call reached the pipeline."""
    headers: Mapping[str, str] | None = None
    meta: Mapping[str, Any] | None = None
    """The request's headers and its MCP `_meta`, where the caller's trace is named."""
    span_attributes: Mapping[str, str] = field(default_factory=dict)

    @property
    def in_burst(self) -> bool:
        return self.burst_tick is not None


@dataclass(slots=True)
class Reply:
    ok: bool
    call_id: str
    result: Any
    repairs: list[str] | None = None
    files: Sequence[File] = ()
    structured: Any = None

    def body(self) -> dict[str, Any]:
        """As JSON, less its files."""
        body = {"ok": self.ok, "call_id": self.call_id, "result": self.result}
        if self.repairs:
            body["repairs"] = self.repairs
        return body
