"""The call log, the audit, held calls, and trying a call against a profile's rules."""

import asyncio
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import Field, WithJsonSchema

from toolcrib.api.access import TheApprover, TheService, checked_name, for_auditors
from toolcrib.api.decisions import approve_or_reject, held_call
from toolcrib.api.operator.requests import Body, JsonRoute, Paging
from toolcrib.api.replies import JsonPage
from toolcrib.auth import audit
from toolcrib.auth.identity import ANY_APPROVER
from toolcrib.calls import list_store
from toolcrib.calls.call import Call
from toolcrib.calls.record import CallRecord
from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core.caller import Caller
from toolcrib.core.errors import RequestError
from toolcrib.core.jsontext import dumps
from toolcrib.core.secrets import BLANK
from toolcrib.db.paging import Page
from toolcrib.db.rows import Instant
from toolcrib.service import Service

router = APIRouter(route_class=JsonRoute)

Time = Annotated[Instant, WithJsonSchema({"type": "string", "format": "date-time"})]


class CallFilter(Paging):
    user: str | None = None
    group: str | None = None
    conversation: str | None = None
    tool: str | None = None
    since: Time | None = Field(None, description="From this time on, in ISO 8601.")
    until: Time | None = Field(None, description="Before this time.")
    query: str | None = Field(None, max_length=200, description="Text that the call holds.")
    order: Literal["newest", "oldest"] = "newest"


class ApprovalFilter(CallFilter):
    show: list_store.Approvals = Field("waiting", description="`failed` ones can be tried again.")


class LogFilter(CallFilter):
    parent: str | None = Field(None, description="Only the calls of this script.")
    ok: bool | None = None
    failed: bool | None = Field(None, description="Not `ok`, or a command or mail that went wrong.")
    state: (
        Literal["pending_approval", "running", "done", "rejected", "expired", "unknown"] | None
    ) = None


class AuditFilter(Paging):
    act: str | None = Field(None, description="Such as `key.created`, or `key` for all on keys.")
    by: str | None = None
    target: str | None = Field(None, description="The id of a call, a key or a memory.")
    user: str | None = None
    group: str | None = None
    since: Time | None = None
    until: Time | None = None


class Edit(Body):
    arguments: dict[str, Any] | None = Field(None, description="To run in place of the agent's.")


class Rejection(Body):
    reason: str | None = Field(None, max_length=8000)


class Trial(Body):
    tool: str = Field(max_length=200)
    arguments: dict[str, Any] = {}
    user: str | None = None
    group: str | None = None
    conversation: str | None = None


@router.get("/calls", response_class=JsonPage)
@for_auditors
async def list_calls(service: TheService, only: Annotated[LogFilter, Query()]) -> Page:
    await service.pipeline.log.caught_up()
    return await _page(service, list_store.Filter(**dict(only)))


@router.get("/calls/{call_id}")
@for_auditors
async def get_logged_call(service: TheService, call_id: str) -> dict[str, Any]:
    if entry := await service.pipeline.find(call_id):
        return await _view(entry, to_decide=False)
    raise RequestError(404, "NOT_FOUND", f"The log has no call '{call_id[:80]}'.")


@router.get("/audit", response_class=JsonPage)
@for_auditors
async def list_audit(service: TheService, only: Annotated[AuditFilter, Query()]) -> Page:
    """What people did, newest first."""
    return await service.db.read(audit.page, **dict(only))


@router.get("/approvals", response_class=JsonPage)
async def list_approvals(
    service: TheService, approver: TheApprover, only: Annotated[ApprovalFilter, Query()]
) -> Page:
    theirs = list_store.Filter(**dict(only), profiles=approver.profiles)
    return await _page(service, theirs, to_decide=True)


@router.get("/approvals/{call_id}")
async def get_approval(service: TheService, approver: TheApprover, call_id: str) -> dict[str, Any]:
    """A call that is or was held, with the whole of its arguments while it waits."""
    return await _view(await held_call(service, approver, call_id))


@router.post("/approvals/{call_id}/approve")
async def approve(
    service: TheService,
    approver: TheApprover,
    call_id: str,
    body: Edit | None = None,
    shown: Annotated[str | None, Query(description="The record's `shown`, as you saw it.")] = None,
) -> dict[str, Any]:
    """Runs the call, once. The reply is its record.

    That is `running` if it takes over 20 seconds, and `pending_approval` if the call `awaits`
    someone else, or would now do something other than what was shown.
    """
    edited = body.arguments if body else None
    return await _view(
        await approve_or_reject(service, approver, call_id, True, shown=shown, edited=edited)
    )


@router.post("/approvals/{call_id}/reject")
async def reject(
    service: TheService, approver: TheApprover, call_id: str, body: Rejection | None = None
) -> dict[str, Any]:
    reason = body.reason if body else None
    return await _view(await approve_or_reject(service, approver, call_id, False, reason=reason))


@router.post("/profiles/{profile_id}/check")
async def check_call(service: TheService, profile_id: str, body: Trial) -> dict[str, Any]:
    """What the profile would decide about this call now. Nothing runs, and nothing is logged."""
    profile = service.profiles.get(profile_id, suggest=True)
    user = checked_name(body.user or "", "user")
    if profile.per_user and user is None:
        message = f"user: Name one, as '{profile.id}' keeps each user's data apart (per_user)."
        raise RequestError(400, "BAD_REQUEST", message)
    caller = Caller(
        profile.id,
        user,
        group=checked_name(body.group or "", "group"),
        conversation=checked_name(body.conversation or "", "conversation"),
    )
    await service.pipeline.log.caught_up()
    _, decision = await service.pipeline.judge(Call(caller, profile, body.tool, body.arguments))
    ruling = dict.fromkeys(("reason", "rule", "when", "fault")) | (decision.ruling or {})
    if error := decision.error:
        how = error.result.get("how_to_enable")
        ruling["reason"] = error.result.get("message") or f"This is not allowed. See {how}."
    if decision.asks:
        ruling["awaits"] = sorted({each.rule.by or ANY_APPROVER for each in decision.asking})
    return {"decision": decision.verdict, **ruling, "error": error.code if error else None}


async def _view(entry: CallRecord, to_decide: bool = True) -> dict[str, Any]:
    return await off_loop_if_large(entry.arguments, partial(entry.view, to_decide=to_decide))


async def _page(service: Service, only: list_store.Filter, to_decide: bool = False) -> Page:
    found, after = await service.db.read(list_store.page, only)
    return Page(await asyncio.to_thread(_listed, found, only.query, to_decide), after)


def _listed(found: list[CallRecord], query: str | None, to_decide: bool) -> list[dict[str, Any]]:
    """The calls' views, less those that match only in a secret, which a search could leak."""
    views = [each.view(listed=True, to_decide=to_decide) for each in found]
    if not query:
        return views
    words = dumps(query.strip())[1:-1].lower()

    def matches(call: CallRecord, view: dict[str, Any]) -> bool:
        text = dumps([view, call.name]).lower()
        # Uncut arguments were blanked before they were stored, and may be too long for the view.
        return call.long_bytes is not None or BLANK not in text or words in text

    return [view for call, view in zip(found, views, strict=True) if matches(call, view)]
