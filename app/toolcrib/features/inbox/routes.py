"""The operator's routes for agents' messages, and their pages in the console."""

from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Query, Response
from markupsafe import Markup
from pydantic import Field, model_validator

from toolcrib.api.access import TheApprover, TheService
from toolcrib.api.operator.requests import Body, JsonRoute, Paging
from toolcrib.api.replies import JsonPage
from toolcrib.auth import audit
from toolcrib.console.request import ConsoleRequest, Pages, TheApproversRequest, invalid
from toolcrib.core.errors import RequestError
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
    order: Literal["newest", "urgency"] = "newest"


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
    return await service.db.read(store.inbox, approver.profiles, **only.model_dump())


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


# The console.


async def _count(console: ConsoleRequest) -> int:
    return await console.service.db.read(store.count_waiting, console.operator.profiles)


pages = Pages(counts={"inbox": _count})


@pages.router.get("/inbox")
async def inbox_page(console: TheApproversRequest) -> Response:
    """Those that wait, unless the filter asks for others."""
    if {"waiting", "status"} & console.query.keys():
        only, earlier = console.filter(InboxFilter, 25), []
    else:
        only = console.filter(InboxFilter, 25, waiting=True, order="urgency")
        earlier = await _list(console, profile=only.profile, user=only.user, waiting=False, limit=5)
    page = await list_messages(console.service, only, console.operator)
    return await console.show("inbox", page=page, earlier=earlier)


@pages.router.get("/inbox/{message_id:path}")
async def message_page(console: TheApproversRequest, message_id: str) -> Response:
    found = await get_message(console.service, message_id, console.operator)
    return await console.show("message", message=found)


@pages.router.post("/inbox/reply")
async def reply_form(console: TheApproversRequest) -> Response:
    service, approver, id = console.service, console.operator, console.field("id")
    body, approved = console.field("body"), console.field("approved") or None
    if approved is None and not body.strip():
        raise invalid("body", "Write something first.")
    if approved and not (await get_message(service, id, approver))["needs_approval"]:
        raise RequestError(409, "CONFLICT", "This message asks for no decision.")
    answer = Reply.model_validate({"body": body, "approved": approved})
    sent = await reply_to_message(service, id, answer, approver)
    verdict = {True: ": approved", False: ": declined", None: ""}[answer.approved]
    return _done(console, f"Replied to {sent['from']}{verdict}.", sent)


@pages.router.post("/inbox/read")
async def mark_read_form(console: TheApproversRequest) -> Response:
    """In bulk, a reply that was typed goes along, as the card is about to leave."""
    if console.field("bulk") and console.field("body").strip():
        return await reply_form(console)
    read = await mark_message_read(console.service, console.field("id"), console.operator)
    return _done(console, "Marked as read.", read)


@pages.panel("waiting")
async def waiting_panel(console: ConsoleRequest) -> Markup:
    found = await _list(console, waiting=True, order="urgency", limit=5)
    return console.part("message_rows", messages=found)


async def _list(console: ConsoleRequest, **only: Any) -> list[Item]:
    return (await list_messages(console.service, InboxFilter(**only), console.operator)).items


def _done(console: ConsoleRequest, did: str, message: Item) -> Response:
    """A bulk action counts only the messages that it took out of the queue."""
    if not message["waiting"]:
        return console.done(did)
    if console.field("bulk"):
        return console.done("A question stays until it is approved or declined.", good=False)
    return console.done(f"{did} It still waits for your decision.")
