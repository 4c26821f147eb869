"""Asking an MCP client's user about a call that a rule holds `by: user`."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from toolcrib.api.decisions import decide
from toolcrib.api.mcp.client import Client
from toolcrib.auth.identity import USER, Identity
from toolcrib.calls.call import Call, Reply
from toolcrib.calls.record import HELD, OPEN, CallRecord
from toolcrib.calls.review import for_user
from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core.errors import RequestError
from toolcrib.core.jsontext import readable
from toolcrib.service import Service

POLL_SECONDS = 0.25


async def call_and_confirm(service: Service, call: Call, client: Client, user: Identity) -> Reply:
    """Make the call, and ask about it, or about each call in which its script pauses."""
    pipeline, asked = service.pipeline, set()
    wait = call.profile.policy.approval_wait_seconds if call.wait is None else call.wait
    call.wait, until = 0, time.monotonic() + wait  # any wait for others comes after the question

    async def pause() -> bool:
        """False if the client has gone, or the service is stopping."""
        return await pipeline.deadlines.wait(asyncio.sleep(POLL_SECONDS), call.gone, 60)

    reply = await pipeline.call(call)
    record = await pipeline.find(reply.call_id) if reply.is_pending else None
    while record and record.state in OPEN:
        held = (record.waits_for and await pipeline.find(record.waits_for)) or record
        if held.state == HELD and USER in held.awaits and (held.id, held.shown) not in asked:
            asked.add((held.id, held.shown))
            await _ask(service, client, user, held, for_user(held, call.profile))
        elif (held.state == HELD and time.monotonic() > until) or not await pause():
            return Reply.of(record)
        record = await pipeline.find(record.id)
    return (
        Reply.of(await pipeline.for_reply(call.profile, call.caller, record)) if record else reply
    )


async def _ask(
    service: Service, client: Client, user: Identity, held: CallRecord, given: dict[str, Any]
) -> None:
    arguments = await off_loop_if_large(given, lambda: readable(given))
    who = "A script" if held.parent_id else "The agent"
    reason = (held.ruling or {}).get("reason") or ""
    message = f"{who} asks to call {held.name} for you. {reason}".strip() + f"\n{arguments}"
    if (answer := await client.confirm(message)) is not None:
        with suppress(RequestError):  # it was decided or changed meanwhile, as its record says
            await decide(service, user, held.id, answer, shown=held.shown)
