"""Presses of Approve and Reject in Slack."""

import asyncio
import hmac
import logging
import re
import time
from html import escape
from typing import Literal
from urllib.parse import parse_qsl

import httpx
from fastapi import APIRouter, Request, Response
from pydantic import AliasPath, BaseModel, Field, HttpUrl, ValidationError

from toolcrib.api.access import TheService
from toolcrib.api.decisions import approve_or_reject, held_call
from toolcrib.calls.events import slack
from toolcrib.calls.events.webhook import TIMEOUT_SECONDS, Notify
from toolcrib.calls.record import HELD, CallRecord
from toolcrib.core.errors import RequestError
from toolcrib.net.client import http_client
from toolcrib.service import Service

log = logging.getLogger(__name__)
# Anyone can send a body, which is read before its signature can be checked.
router = APIRouter(include_in_schema=False, max_body_size=1_000_000)

MAX_AGE_SECONDS = 300
ANSWER_SECONDS = 2
"""Slack shows an error after three."""


class Press(BaseModel):
    """What we use of Slack's `block_actions` payload."""

    member: str = Field(validation_alias=AliasPath("user", "id"))
    action: Literal["approve", "reject"] = Field(
        validation_alias=AliasPath("actions", 0, "action_id")
    )
    value: str = Field(validation_alias=AliasPath("actions", 0, "value"))
    response_url: HttpUrl


@router.post("/slack/actions")
async def slack_actions(request: Request, service: TheService) -> Response:
    if (settings := service.settings.section(Notify, "notify").slack) is None:
        raise RequestError(404, "NOT_FOUND", "The settings have no notify.slack.")
    body = await _signed_body(request, settings.signing_secret)
    try:
        form = dict(parse_qsl(body.decode(errors="replace")))
        press = Press.model_validate_json(form.get("payload", ""))
    except ValidationError:
        raise RequestError(400, "BAD_REQUEST", "This is no press of Approve or Reject.") from None
    answering = service.pipeline.detach(_answer(service, settings, press))
    await asyncio.wait([answering], timeout=ANSWER_SECONDS)
    return Response()


async def _signed_body(request: Request, secret: str) -> bytes:
    sent_at = request.headers.get("x-slack-request-timestamp", "")
    if (
        not re.fullmatch("[0-9]{1,12}", sent_at)
        or abs(time.time() - int(sent_at)) > MAX_AGE_SECONDS
    ):
        message = "X-Slack-Request-Timestamp is missing, or five minutes off this server's clock."
        raise RequestError(401, "UNAUTHORIZED", message)
    body = await request.body()
    signature = hmac.digest(secret.strip().encode(), f"v0:{sent_at}:".encode() + body, "sha256")
    given = request.headers.get("x-slack-signature", "")
    if not hmac.compare_digest(given.encode(), f"v0={signature.hex()}".encode()):
        message = "X-Slack-Signature is wrong. Check notify.slack.signing_secret."
        raise RequestError(401, "UNAUTHORIZED", message)
    return body


async def _answer(service: Service, settings: slack.Slack, press: Press) -> None:
    """Replace the post with its outcome, or tell the person alone why nothing has changed."""
    try:
        answer = {"replace_original": True, **await _decide(service, settings, press)}
    except RequestError as error:
        text = escape(f"Nothing was done. {error}", quote=False)
        answer = {"replace_original": False, "response_type": "ephemeral", "text": text}
    try:
        async with await http_client() as client:
            reply = await client.post(str(press.response_url), json=answer, timeout=TIMEOUT_SECONDS)
            reply.raise_for_status()
    except httpx.HTTPError as error:  # whose message has the URL, a password
        log.warning("Slack was not told the outcome of a press (%s).", type(error).__name__)


async def _decide(service: Service, settings: slack.Slack, press: Press) -> slack.Block:
    if (by := settings.identity_of(press.member)) is None:
        message = f"Your id, {press.member}, is not in notify.slack.approvers."
        raise RequestError(403, "FORBIDDEN", message)
    call_id, _, shown = press.value.partition(" ")
    held = await held_call(service, by, call_id)
    if held.retryable:  # a second press must not be a second try
        message = f"It was approved by {held.decided_by}, and failed. Try it again in the console."
        raise RequestError(409, "CONFLICT", message)
    call = await approve_or_reject(service, by, call_id, press.action == "approve", shown=shown)
    outcome = _outcome(call, by.name)
    blocks = [*slack.describe(held), slack.section(outcome)]
    return {"text": escape(outcome, quote=False), "blocks": blocks}


def _outcome(call: CallRecord, name: str) -> str:
    if call.state == "rejected":
        return f"Rejected by {name}."
    if call.state == HELD and call.awaits:
        return (
            f"Approved by {name}. Nothing has run: it is held again, for {', '.join(call.awaits)}."
        )
    return f"Approved by {name}{', but it failed' if call.ok is False else ''}."
