"""What an action knows about the call that it serves."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar

from toolcrib.core.caller import Caller, Owner
from toolcrib.core.errors import ToolError
from toolcrib.core.profile import Profile
from toolcrib.toolkit.result import File

T = TypeVar("T")
Gone = Callable[[], Awaitable[object]]
RulesAllow = Callable[[str, dict[str, Any]], Awaitable[bool]]


async def never() -> None:
    await asyncio.Future()


async def comes_first(event: Awaitable[object], gone: Gone, seconds: float) -> bool:
    came, left = asyncio.ensure_future(event), asyncio.ensure_future(gone())
    try:
        await asyncio.wait([came, left], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if left.done() or not came.done():
            return False
        came.result()
        return True
    finally:
        came.cancel()
        left.cancel()


@dataclass
class Context:
    profile: Profile
    call_id: str = ""
    deadline: float = field(default_factory=lambda: time.monotonic() + 60)
    """When the action is cancelled, on the clock of `time.monotonic`."""
    approved: bool = False
    """Whether the operator approved this very call."""
    burst_tick: int | None = None
    gone: Gone = never
    """Returns once the client has hung up."""
    caller: Caller = field(default_factory=lambda: Caller(""))
    client: object = None
    """The MCP client that made the call, if one did."""
    previewed: dict[str, Any] | None = None
    """What a built-in tool's `preview` showed to whoever approved this call."""
    rules_allow: RulesAllow | None = None
    """Whether the rules would let this caller call a tool with these arguments, unasked."""
    parent_id: str | None = None
    """The call of the script that made this one, if one did."""

    def __post_init__(self) -> None:
        if not self.caller.profile:
            self.caller = Caller(self.profile.id)

    @property
    def user(self) -> str | None:
        return self.caller.user

    @property
    def group(self) -> str | None:
        return self.caller.group

    @property
    def conversation(self) -> str | None:
        return self.caller.conversation

    @property
    def owner(self) -> Owner:
        """Whose data this call reaches."""
        return Owner.of_data(self.profile, self.caller)

    async def commit(self, change: Callable[[Any], T], batched: bool = False) -> T:
        """Run `change(connection)` and record its result as this call's, in one transaction.

        It may run more than once, so it has no other effect. If it returns None, it found
        nothing to do, and the call goes on unrecorded. `batched` is as in `Database.write_for`.
        """
        raise ToolError("UNAVAILABLE", "This action writes to the database: call it by dispatch().")

    def slot_lent(self) -> AbstractAsyncContextManager[None]:
        """Within this, the call does not count towards `policy.calls_at_once`."""
        return nullcontext()

    async def workspace_file(self, path: str) -> File:
        """A file of the caller's workspace, if the profile would let read_file read it."""
        raise ToolError("UNAVAILABLE", "This action reads the workspace: call it by dispatch().")

    async def wait(self, event: Awaitable[object], seconds: float) -> bool:
        """A long poll's wait: whether `event` came in time, with the caller still there."""
        return await comes_first(event, self.gone, seconds)
