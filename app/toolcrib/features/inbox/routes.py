"""The operator's routes for agents' messages."""

from typing import Annotated, Literal, Self

from fastapi import APIRouter, Query
from pydantic import Field, model_validator

from toolcrib.api.access import TheApprover, TheService
from toolcrib.api.operator.requests import Body, JsonRoute, Paging
from toolcrib.api.replies import JsonPage
from toolcrib.auth import audit
from toolcrib.db.paging import Item, Page
from toolcrib.features.inbox import store

router = APIRouter(prefix="/inbox", route_class=JsonRoute)


class InboxFilter(Paging):
    status: str | None = Field(None, description="`unread`, `read` or `replied`.")
    user: str | None = None
    group: str | None = None
    priority: Literal["low", "normal", "high", "urgent"] | None = None
    needs_approval: bool | None = None
    waiting: bool | None = Field(None, description="Unread, or a question with no decision.")
    order: store.Order = "newest"


class Reply(Body):
    body: str = Field("", max_length=8000)
    approved: bool | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.body.strip() and self.approved is None:
            raise ValueError("A reply needs some text in 'body', or a decision in 'approved'")
        return self


@router.get("", response_class=JsonPage)
async def list_messages(
    service: TheService, only: Annotated[InboxFilter, Query()], approver: TheApprover
) -> Page:
    filters = only.model_dump()
    return await service.db.read(store.inbox, **filters, profiles=approver.profiles)


@router.get("/{message_id:path}")
async def get_message(service: TheService, message_id: str, approver: TheApprover) -> Item:
    return await service.db.read(store.message, message_id, approver.profiles)


@router.post("/{message_id:path}/reply")
async def reply_to_message(
    service: TheService, message_id: str, reply: Reply, approver: TheApprover
) -> Item:
    """The sender finds it under `creator_inbox.replies`. A second decision is 409."""
    act = {True: "approved", False: "declined", None: "answered"}[reply.approved]
    answer = audit.recorded(store.reply, approver, f"message.{act}", message_id)
    return await service.db.write(answer, message_id, reply.body, reply.approved, approver.profiles)


@router.post("/{message_id:path}/read")
async def mark_message_read(service: TheService, message_id: str, approver: TheApprover) -> Item:
    return await service.db.write(store.mark_read, message_id, approver.profiles)
