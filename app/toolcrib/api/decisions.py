"""Deciding a held call. The console, the routes, Slack and MCP all come here."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from toolcrib.auth.identity import USER, Identity
from toolcrib.calls import approvals, review, store
from toolcrib.calls.record import CallRecord
from toolcrib.core.caller import Caller
from toolcrib.core.errors import RequestError
from toolcrib.service import Service


async def approve_or_reject(
    service: Service,
    by: Identity,
    call_id: str,
    approved: bool,
    *,
    shown: str | None = None,
    edited: dict[str, Any] | None = None,
    reason: str | None = None,
) -> CallRecord:
    """Returns the call's record. Raises RequestError, and changes nothing."""
    while True:
        held = approvals.check_waiting(await held_call(service, by, call_id), shown)
        if not (by.acts_as(held.awaits) if approved else may_reject(by, held.deciders)):
            waits = f"This call waits for: {', '.join(held.awaits)}."
            if by.acts_as(held.approved):
                raise RequestError(409, "CONFLICT", f"Your part is approved already. {waits}")
            raise RequestError(403, "FORBIDDEN", f"This is not yours to decide. {waits}")
        if not approved:
            return await service.pipeline.reject(call_id, by, reason, held.shown)
        # Only the one whose approval brought a change has surely seen it, in their reply.
        if shown is None and held.changed_by not in (None, by.signature):
            message = "This call has changed. Read it again, and pass its `shown` as ?shown=."
            raise RequestError(409, "CONFLICT", message)
        profile, shown = service.profiles.get(held.profile), held.shown
        with suppress(approvals.Overtaken):  # theirs and this one both count
            return await review.approve(service.pipeline, profile, held, by, edited)


def may_reject(by: Identity, deciders: list[str]) -> bool:
    """A decider may, also after approving. So may any approver, where the user is asked."""
    return bool(by.acts_as(deciders)) or USER in deciders


async def held_call(service: Service, by: Identity, call_id: str) -> CallRecord:
    """A call that is or was held, if it is this user's, or of a profile that they oversee."""
    call = await service.db.read(store.get, call_id)
    if call is None or call.held_until is None:
        raise approvals.not_held(call_id)
    is_own = by.user is not None and by.user == call.user_id and by.reaches(call.profile)
    if not (is_own or by.oversees(call.profile)):
        raise approvals.not_held(call_id)
    return call


def as_user(service: Service, sender: Identity, caller: Caller) -> Identity | None:
    """The caller's user as a decider. The operator stands for one only under --no-auth."""
    if caller.user is None or (sender.kind == "operator" and not service.no_auth):
        return None
    kind = "profile" if sender.kind == "operator" else sender.kind
    return replace(sender, kind=kind, user=caller.user, profiles=(caller.profile,))
