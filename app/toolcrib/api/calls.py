"""Calling a tool, and asking how a call ended."""

import re
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from toolcrib.api.access import BEARER, TheProfile, TheService, header, profile_in
from toolcrib.api.gate import REPLY_AT_ONCE
from toolcrib.api.replies import FAILURES, CallReply, CallState, Json, as_request_error, failure
from toolcrib.calls.call import Call
from toolcrib.core.errors import RequestError, ToolcribError
from toolcrib.core.jsontext import dumps
from toolcrib.core.profile import Profile
from toolcrib.service import Service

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


def burst_tick(scope: Scope) -> int | None:
    tick = header(scope, b"burst-tick")
    if tick is not None and not re.fullmatch("[0-9]{1,15}", tick):
        raise RequestError(400, "BAD_REQUEST", "Burst-Tick must be a whole number, such as 0.")
    return None if tick is None else int(tick)


def call_from(scope: Scope, receive: Receive, profile: Profile, name: str, arguments: Any) -> Call:
    key = header(scope, b"idempotency-key") or None
    if key and len(key) > 255:
        raise RequestError(400, "BAD_REQUEST", "Idempotency-Key may have 255 characters.")
    return Call(profile, name, arguments, key, burst_tick(scope), partial(hung_up, receive))


async def hung_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


@router.post(
    "/tools/{name}",
    response_model=CallReply,
    dependencies=[BEARER],
    openapi_extra={"parameters": HEADERS, "requestBody": {"content": ARGUMENTS}},
)
async def call_tool(request: Request, service: TheService, profile_id: str, name: str) -> Response:
    """The body is the arguments object, under any content type."""
    return Json(await _answer(service, request.scope, request.receive, profile_id, name))


async def _answer(
    service: Service, scope: Scope, receive: Receive, profile_id: str, name: str
) -> dict[str, Any]:
    profile = await profile_in(service, scope, profile_id)
    call = call_from(scope, receive, profile, name, await _body(receive))
    call.cancellable = False  # uvicorn lets a request run on when its client hangs up
    return (await service.pipeline.call(call)).body()


async def _body(receive: Receive) -> bytes:
    parts = []
    while (message := await receive())["type"] == "http.request":
        parts.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(parts)
    raise ClientDisconnect


class StraightToCall:
    """Answers `call_tool` in plain ASGI. FastAPI's layers would double a small call's cost."""

    _PATH = re.compile("/profiles/([^/]+)/tools/([^/]+)")

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_post = scope.get("method") == "POST"
        if not (is_post and (path := self._PATH.fullmatch(scope["path"], len(scope["root_path"])))):
            return await self._app(scope, receive, send)
        try:
            body = dumps(await _answer(self._service, scope, receive, path[1], path[2])).encode()
        except (ToolcribError, ClientDisconnect) as error:
            return await failure(as_request_error(error))(scope, receive, send)
        if REPLY_AT_ONCE in scope and scope[REPLY_AT_ONCE](scope, body):
            return None
        return await Response(body, media_type="application/json")(scope, receive, send)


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
        gone = partial(hung_up, request.receive)
        entry = await service.pipeline.find(call_id, wait, gone) or entry
    return Json({"state": entry.state, "ok": entry.ok, "result": entry.result})
