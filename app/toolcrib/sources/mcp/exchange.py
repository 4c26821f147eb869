"""One request on its way to a mounted server, and the MCP client that it is made for."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from mcp import types

from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolError
from toolcrib.toolkit.context import never

Message = dict[str, Any]
"""Part of an MCP message, under the names that it has on the wire."""

ASK_SECONDS = 600
"""How long a person has for all of one call's questions."""
FOR_THE_CLIENT = (types.MISSING_REQUIRED_CLIENT_CAPABILITY, types.URL_ELICITATION_REQUIRED)
"""Errors on which an MCP client acts by itself."""


class Requester:
    """Receives a server's progress, log and questions. This base, for plain HTTP, takes none."""

    def __init__(self) -> None:
        self.capabilities: Message = {}
        self.answers: Message = {}
        """The `inputResponses` that came with the first request."""
        self.log_level: str | None = None

    def expect_progress(self) -> bool:
        """Whether it wants the server's progress. From now on it gets no other."""
        return False

    def progress(self, progress: float, total: float | None, message: str | None) -> None:
        pass

    def log(self, entry: Message) -> None:
        pass

    async def ask(self, questions: Message) -> Message:
        """The answers to `inputRequests`, by the same keys."""
        raise cannot_ask(questions)

    async def cancelled(self) -> None:
        """Returns once it has asked for the call to stop."""
        await never()


def cannot_ask(questions: Message) -> ToolError:
    asked = " ".join(str(each.get("params", {}).get("message", "")) for each in questions.values())
    message = "The server has a question for the user, and this client cannot show one."
    return ToolError("TOOL_FAILED", f"{message} {asked[:1000]}".strip())


@dataclass(eq=False)
class Exchange:
    caller: Caller
    requester: Requester
    headers: dict[str, str]
    clock: asyncio.Timeout
    status: int | None = None
    """The HTTP status that the server gave the request."""
    is_open: bool = True
    asking: int = 0
    _left: float = 0

    async def ask(self, questions: Message) -> Message:
        """Put questions to the client. The call's timeout is paused until they are answered."""
        now = asyncio.get_running_loop().time
        if not self.asking:
            self._left = (self.clock.when() or 0) - now()
            self.clock.reschedule(None)
        self.asking += 1
        try:
            return await self.requester.ask(questions)
        finally:
            self.asking -= 1
            if not self.asking and self.is_open:
                self.clock.reschedule(now() + self._left)


current: ContextVar[Exchange | None] = ContextVar("exchange", default=None)
"""The SDK sends a request, and over HTTP reads its replies, in the context of its sender."""
