"""The `creator_inbox` tool."""

from typing import Any, Literal

from pydantic import Field

from toolcrib.core.caller import Owner
from toolcrib.core.limits import page
from toolcrib.db import Database
from toolcrib.features.inbox import store
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import Args, action

REPLIES_A_PAGE = 100


class Send(Args):
    subject: str = Field(min_length=1, max_length=120)
    body: str = Field(min_length=1, max_length=8000)
    type: Literal["message", "tool_request", "warning", "idea"] = "message"
    priority: Literal["low", "normal", "high", "urgent"] = "normal"
    needs_approval: bool = False


class Replies(Args):
    cursor: str | None = None
    """The last 'next', to get only what is new."""


class CreatorInboxTool(BuiltinTool):
    """Messages between you and your human operator."""

    name = "creator_inbox"
    keeps_data = True
    adds_data = ("send",)
    example = {"action": "replies"}
    stored_bytes = staticmethod(store.stored_bytes)
    prune_ended = staticmethod(store.prune)

    def __init__(self, db: Database) -> None:
        self._db = db

    @action("write")
    async def send(self, args: Send, ctx: Context) -> dict[str, Any]:
        """Report, warn, or ask for a tool or a decision."""
        sender, fields = ctx.caller, args.model_dump()
        return await ctx.commit(
            lambda db: {"status": "sent", "id": store.send(db, sender, **fields)}
        )

    @action("read")
    async def replies(self, args: Replies, ctx: Context) -> dict[str, Any]:
        """Read their answers, and how calls that needed approval ended."""
        owner = Owner.of_calls(ctx.profile, ctx.caller)
        rows = await self._db.read(store.replies_to, owner, args.cursor, REPLIES_A_PAGE + 1)
        shown = page([store.reply_view(row) for row in rows[:REPLIES_A_PAGE]])
        cursor = store.cursor_after(rows[len(shown) - 1], owner) if shown else args.cursor or "0"
        more = {"more": True} if len(shown) < len(rows) else {}
        return {"status": "ok", "count": len(shown), "replies": shown, "next": cursor, **more}
