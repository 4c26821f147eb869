"""Agents' messages."""

from typing import Annotated, Any, Self

from fastapi import APIRouter, Query
from pydantic import Field, model_validator

from toolcrib.api.access import TheService
from toolcrib.api.operator.requests import Body, JsonRoute, Paging
from toolcrib.db import paging as browse
from toolcrib.features.inbox import operator_actions as answers

router = APIRouter(prefix="/inbox", route_class=JsonRoute)


class InboxFilter(Paging):
    status: str | None = Field(None, description="`unread`, `read` or `replied`.")


class Reply(Body):
    body: str = Field("", max_length=8000)
    approved: bool | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.body.strip() and self.approved is None:
            raise ValueError("A reply needs some text, or a decision")
        return self


@router.get("")
async def list_messages(service: TheService, only: Annotated[InboxFilter, Query()]) -> browse.Page:
    return await service.db.read(answers.inbox, **only.model_dump())


@router.post("/{message_id:path}/reply")
async def reply_to_message(service: TheService, message_id: str, reply: Reply) -> dict[str, Any]:
    """The sender finds it under `creator_inbox.replies`."""
    return await service.db.write(answers.reply, message_id, reply.body, reply.approved)


@router.post("/{message_id:path}/read")
async def mark_message_read(service: TheService, message_id: str) -> dict[str, Any]:
    return await service.db.write(answers.mark_read, message_id)
