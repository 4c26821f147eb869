"""Calling a tool, and asking how a call ended."""

import re
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Query, Request, Response
from fastapi.routing import APIRoute
from starlette.routing import request_response

from toolcrib.api.access import BEARER, TheProfile, TheService, profile_of, service_of
from toolcrib.api.replies import FAILURES, CallReply, CallState, Json
from toolcrib.calls.call import Call
from toolcrib.core.errors import RequestError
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
    tick = request.headers.get("burst-tick")
    if tick is not None and not re.fullmatch("[0-9]{1,15}", tick):
        raise RequestError(400, "BAD_REQUEST", "Burst-Tick must be a whole number, such as 0.")
    return None if tick is None else int(tick)


def call_from(request: Request, profile: Profile, name: str, arguments: Any) -> Call:
    key = request.headers.get("idempotency-key") or None
    if key and len(key) > 255:
        raise RequestError(400, "BAD_REQUEST", "Idempotency-Key may have 255 characters.")
    return Call(profile, name, arguments, key, burst_tick(request), partial(hung_up, request))


async def hung_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def call_tool(request: Request) -> Response:
    """The body is the arguments object, under any content type."""
    profile = await profile_of(request, request.path_params["profile_id"])
    call = call_from(request, profile, request.path_params["name"], await request.body())
    reply = await (await service_of(request)).pipeline.call(call)
    return Json(reply.body())


class PlainRoute(APIRoute):
    """Documented as FastAPI's routes are, and served as Starlette's are, in half the time."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.app = request_response(self.endpoint)


def add_call_route(app: FastAPI) -> None:
    """Straight on the application: an included router would wrap it in FastAPI's handler again."""
    in_path = {"in": "path", "required": True, "schema": {"type": "string"}}
    parameters = [{"name": "profile_id", **in_path}, {"name": "name", **in_path}, *HEADERS]
    app.router.add_api_route(
        f"{router.prefix}/tools/{{name}}",
        call_tool,
        methods=["POST"],
        route_class_override=PlainRoute,
        response_model=CallReply,
        responses=FAILURES,
        tags=router.tags,
        dependencies=[BEARER],
        openapi_extra={"parameters": parameters, "requestBody": {"content": ARGUMENTS}},
    )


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
