"""What a mounted server sends unasked: its questions, its log, and changes of its lists."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from mcp import types

from toolcrib.core.errors import ToolError
from toolcrib.sources.mcp.exchange import Exchange, current

if TYPE_CHECKING:
    from toolcrib.sources.mcp.instance import Instance


class Listener:
    """The SDK client's callbacks for one instance."""

    def __init__(self, instance: "Instance") -> None:
        self._instance = instance
        self.exchanges: list[Exchange] = []
        """The requests that are under way."""

    def _addressee(self) -> Exchange | None:
        """The call that a message is about. On stdio, None if it could be two callers'."""
        if exchange := current.get():
            return exchange if exchange.is_open else None
        if any(each.caller != self.exchanges[0].caller for each in self.exchanges):
            return None
        return min(reversed(self.exchanges), key=lambda each: each.asking, default=None)

    async def elicit(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        if (exchange := self._addressee()) is None:
            message = "The user cannot be asked: this call has no client that shows questions."
            return types.ErrorData(code=types.INVALID_REQUEST, message=message)
        given = params.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta"})
        question = {"method": "elicitation/create", "params": self._instance.blank(given)}
        try:
            answers = await exchange.ask({"answer": question})
        except ToolError as error:
            return types.ErrorData(code=types.INVALID_REQUEST, message=str(error))
        return types.ElicitResult.model_validate(answers.get("answer") or {"action": "cancel"})

    async def notice(self, message: object) -> None:
        match message:
            case types.ToolListChangedNotification():
                self._instance.request_check()
            case types.PromptListChangedNotification():
                self._instance.server.changes["prompts"] += 1
            case types.ResourceListChangedNotification():
                self._instance.server.changes["resources"] += 1
            case types.LoggingMessageNotification(params=entry) if exchange := self._addressee():
                said = entry.model_dump(mode="json", include={"level", "logger", "data"})
                exchange.requester.log(self._instance.blank(said))

    async def subscribe(self) -> None:
        """Subscribe to list changes, as 2026-07-28 requires. `notice` gets the events."""
        client = self._instance.client
        can = client.server_capabilities
        lists = {"tools": can.tools, "prompts": can.prompts, "resources": can.resources}
        wanted = {f"{k}_list_changed": True for k, it in lists.items() if it and it.list_changed}
        while wanted:
            with suppress(Exception):  # the health check says what is wrong
                async with client.listen(**wanted) as events:  # type: ignore[arg-type]
                    async for _ in events:
                        pass
            await asyncio.sleep(5)
