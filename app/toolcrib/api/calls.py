"""Calling a tool, and asking how a call ended."""

import re
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from toolcrib.api.access import BEARER, TheProfile, TheService, header, profile_of, service_of
from toolcrib.api.replies import FAILURES, CallReply, CallState, Json, as_request_error, failure
from toolcrib.calls.call import Call
from toolcrib.core.errors import RequestError, ToolcribError
from toolcrib.core.profile import Profile

router = APIRouter(prefix="/profiles/{profile_id}", tags=["Agents"], responses=FAILURES)

HEADERS = [
    {
        "in": "header",
        "name": "Idempotency-Key",
        "description": "A repeat within 24 hours returns the first reply, and runs nothing.",
        "schema": {"type": "string", "maxLength": 255},
    },
    {
        "in": "header",
        "name": "Burst-Tick",
        "description": "Puts the call in burst mode.",
        "schema": {"type": "integer", "minimum": 0},
    },
]
ARGUMENTS = {"application/json": {"schema": {"type": "object"}, "example": {"message": "hello"}}}


def burst_tick(request: Request) -> int | None:
    tick = header(request.scope, b"burst-tick")
    if tick is not None and not re.fullmatch("[0-9]{1,15}", tick):
        raise RequestError(400, "BAD_REQUEST", "Burst-Tick must be a whole number, such as 0.")
    return None if tick is None else int(tick)


def call_from(request: Request, profile: Profile, name: str, arguments: Any) -> Call:
    key = header(request.scope, b"idempotency-key") or None
    if key and len(key) > 255:
        raise RequestError(400, "BAD_REQUEST", "Idempotency-Key may have 255 characters.")
    return Call(profile, name, arguments, key, burst_tick(request), partial(hung_up, request))


async def hung_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


@router.post(
    "/tools/{name}",
    response_model=CallReply,
    dependencies=[BEARER],
    openapi_extra={"parameters": HEADERS, "requestBody": {"content": ARGUMENTS}},
)
async def call_tool(request: Request, profile_id: str, name: str) -> Response:
    """The body is the arguments object, under any content type."""
    profile = await profile_of(request, profile_id)
    call = call_from(request, profile, name, await request.body())
    reply = await (await service_of(request)).pipeline.call(call)
    return Json(reply.body())


class StraightToCall:
    """Takes a request to `call_tool` past FastAPI's router, which costs as much as a small call."""

    _PATH = re.compile("/profiles/([^/]+)/tools/([^/]+)")

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_post = scope.get("method") == "POST"
        if not (is_post and (path := self._PATH.fullmatch(scope["path"], len(scope["root_path"])))):
            return await self._app(scope, receive, send)
        try:
            response = await call_tool(Request(scope, receive), path[1], path[2])
        except (ToolcribError, ClientDisconnect) as error:
            response = failure(as_request_error(error))
        return await response(scope, receive, send)


@router.get("/calls/{call_id}", response_model=CallState, dependencies=[BEARER])
async def get_call(
    request: Request,
    service: TheService,
    profile: TheProfile,
    call_id: str,
    wait: Annotated[float, Query(ge=0, le=600, description="Seconds to wait for its end.")] = 0,
) -> Response:
    """How an earlier call stands: one that was held for approval, for instance."""
    entry = await service.pipeline.find(call_id)
    if entry is None or entry.profile != profile.id:
        raise RequestError(404, "NOT_FOUND", f"This profile has no call '{call_id[:80]}'.")
    if wait:
        entry = await service.pipeline.find(call_id, wait, partial(hung_up, request)) or entry
    return Json({"state": entry.state, "ok": entry.ok, "result": entry.result})
