"""Held calls. The oldest is first, so that a new one never moves a button under the pointer."""

from typing import Any

from fastapi import Response

from toolcrib.api.operator import calls
from toolcrib.calls.store import Entry
from toolcrib.console import store as overview
from toolcrib.console.visit import TheVisit, page_router
from toolcrib.core.errors import ToolError
from toolcrib.core.secrets import redact
from toolcrib.features.email.tool import USER, EmailTool
from toolcrib.service import Service

router = page_router()

SHOWN = 25


@router.get("/approvals")
async def approvals(visit: TheVisit) -> Response:
    service = visit.service
    held = await service.db.read(overview.longest_held, SHOWN)
    return await visit.show(
        "approvals",
        held=[_readable(service, entry) for entry in held],
        decided=[entry.view() for entry in await service.db.read(overview.last_decided, 8)],
    )


@router.post("/approvals/approve")
async def approve(visit: TheVisit) -> Response:
    call = await calls.approve(visit.service, visit.operator, visit.field("id"))
    if call["ok"] is None:
        return visit.done(
            f"Approved. {call['tool']} is still running: the log will say how it ends."
        )
    result = call["result"] if isinstance(call["result"], dict) else {}
    if not call["ok"]:
        return visit.done(
            f"Approved, but it failed: {result.get('message', call['result'])}", False
        )
    if result.get("status") == "partial":
        return visit.done(
            "Approved, but only part of it went through. See it under Decided.", False
        )
    return visit.done(f"Approved, and {call['tool']} ran.")


@router.post("/approvals/reject")
async def reject(visit: TheVisit) -> Response:
    why = calls.Rejection(reason=visit.field("reason").strip() or None)
    call = await calls.reject(visit.service, visit.operator, visit.field("id"), why)
    return visit.done(f"Rejected. {call['profile']} will be told.")


def _readable(service: Service, entry: Entry) -> dict[str, Any]:
    call = entry.view()
    call["has_hidden_parts"] = call["arguments"] != entry.arguments
    tool = service.registry.tools.get(entry.tool)
    if isinstance(tool, EmailTool) and entry.action == "send":
        call["mail"] = _mail(tool, entry.profile, call["arguments"])
    return call


def _mail(tool: EmailTool, profile: str, given: dict[str, Any]) -> dict[str, Any]:
    """The mail as it would leave now: with its sender, its signature, and who `user` is."""
    mail = {"to": given["recipients"], "cc": given.get("cc", []), **given}
    try:
        settings = tool.settings
        account = settings.sender(profile, given.get("account_id"))
    except ToolError as error:
        return {**mail, "problem": str(error)}
    user = str(settings.user or USER)
    for line in ("to", "cc"):
        mail[line] = [user if name.strip().lower() == USER else name for name in mail[line]]
    return {**mail, "sender": str(account.mailbox), "body": redact(account.sign(given["body"]))}
