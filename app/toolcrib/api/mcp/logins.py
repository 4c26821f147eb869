"""`NEEDS_LOGIN` as a URL elicitation, for a client that can open a page."""

import asyncio
from contextlib import suppress

from toolcrib.api.mcp.client import Client
from toolcrib.calls.call import Call, Reply
from toolcrib.core.errors import NEEDS_LOGIN, ToolError
from toolcrib.service import Service
from toolcrib.sources.mounts import Mounts

WAIT_SECONDS = 50  # most clients give a call 60


async def has_logged_in(service: Service, call: Call, reply: Reply) -> bool:
    """Whether the call lacked a login, and its user has now been asked and has logged in."""
    if reply.ok or not isinstance(client := call.client, Client) or "retryable" in reply.result:
        return False  # an approved call is for its approver to try again
    if reply.result.get("error") != NEEDS_LOGIN or "url" not in reply.result:
        return False
    mounts, name = service.part(Mounts), reply.result.get("mount", "")
    asked = {"mode": "url", "url": reply.result["url"], "message": f"Log in to {name}."}
    question = {"method": "elicitation/create", "params": asked | {"elicitationId": reply.call_id}}

    async def logged_in() -> None:
        while True:
            await asyncio.sleep(1)
            with suppress(ToolError):
                return await mounts.check_login(name, call.caller)

    with suppress(ToolError):  # the client cannot ask, and so gets the link in the result
        answer = (await client.ask({"login": question})).get("login") or {}
        if answer.get("action") == "accept":
            return await service.pipeline.deadlines.wait(logged_in(), client.gone, WAIT_SECONDS)
    return False
