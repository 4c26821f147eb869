"""Calling a tool, running a model's whole turn, and asking how a call ended."""

import re
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Query, Request, Response
from fastapi.routing import APIRoute
from starlette.types import Receive, Scope

from toolcrib.api.access import (
    BEARER,
    TheCaller,
    TheProfile,
    TheService,
    caller_of,
    header,
    service_of,
)
from toolcrib.api.bodies import json_body
from toolcrib.api.dialects.definitions import Format
from toolcrib.api.dialects.media import for_open_webui
from toolcrib.api.dialects.turns import Asked, calls_in, not_a_turn, results_of
from toolcrib.api.replies import FAILURES, CallReply, CallState, Json, large_json, with_files
from toolcrib.auth.identity import USER
from toolcrib.calls.call import Call
from toolcrib.calls.record import CallRecord
from toolcrib.calls.review import for_user
from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core import jsontext
from toolcrib.core.caller import Caller, Owner
from toolcrib.core.errors import RequestError
from toolcrib.core.files import decode
from toolcrib.core.profile import Profile
from toolcrib.service import Service

router = APIRouter(prefix="/profiles/{profile_id}", tags=["Agents"], responses=FAILURES)

MAX_WAIT_SECONDS = 600
HEADERS = [
    {
        "in": "query",
        "name": "wait",
        "description": "Seconds to wait for a decision, if a call is held for approval.",
        "schema": {"type": "number", "minimum": 0, "maximum": MAX_WAIT_SECONDS},
    },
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


def call_from(
    request: Request, caller: Caller, profile: Profile, name: str, arguments: Any
) -> Call:
    scope = request.scope
    key = header(scope, b"idempotency-key") or None
    if key and len(key) > 255:
        raise RequestError(400, "BAD_REQUEST", "Idempotency-Key may have 255 characters.")
    gone = partial(hung_up, request.receive)
    tick, wait = burst_tick(scope), _wait(request)
    return Call(caller, profile, name, arguments, key, tick, gone, wait, headers=request.headers)


def _wait(request: Request) -> float | None:
    if not request.scope["query_string"] or (text := request.query_params.get("wait")) is None:
        return None
    with suppress(ValueError):
        if 0 <= float(text) <= MAX_WAIT_SECONDS:
            return float(text)
    raise RequestError(422, "INVALID_ARGUMENTS", f"wait: give 0 to {MAX_WAIT_SECONDS} seconds.")


async def hung_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class _PlainRoute(APIRoute):
    """A route that is documented as usual, but whose endpoint reads the request by itself.

    Solving its dependencies would cost as much as the rest of a small call.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        async def handle(request: Request) -> Response:
            response: Response = await self.endpoint(request, **request.path_params)
            return response

        return handle


async def call_tool(request: Request, profile_id: str, name: str) -> Response:
    """The body is the arguments object, under any content type."""
    pipeline, caller = (await service_of(request)).pipeline, await caller_of(request, profile_id)
    profile = await pipeline.profile_for(caller, name)
    call = call_from(request, caller, profile, name, await request.body())
    reply = await pipeline.call(call)
    if reply.files and header(request.scope, b"toolcrib-files") == "for-model":
        return await large_json(lambda: for_open_webui(reply, profile.vision))
    return with_files(reply.body(), reply.files)


def add_call_route(app: FastAPI) -> None:
    """On the application itself, since FastAPI matches an included router's routes twice."""
    app.router.add_api_route(
        f"{router.prefix}/tools/{{name}}",
        call_tool,
        methods=["POST"],
        tags=router.tags,
        responses=router.responses,
        response_model=CallReply,
        dependencies=[BEARER],
        openapi_extra={"parameters": HEADERS, "requestBody": {"content": ARGUMENTS}},
        route_class_override=_PlainRoute,
    )


@router.get("/calls/{call_id}", response_model=CallState, dependencies=[BEARER])
async def get_call(
    request: Request,
    service: TheService,
    caller: TheCaller,
    profile: TheProfile,
    call_id: str,
    wait: Annotated[
        float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for its end.")
    ] = 0,
) -> Response:
    """How an earlier call stands: one that was held for approval, for instance."""
    owner, entry = Owner.of_calls(profile, caller), await service.pipeline.find(call_id)
    if entry is None or not owner.sees(entry.profile, entry.user_id):
        raise RequestError(404, "NOT_FOUND", f"This profile has no call '{call_id[:80]}'.")
    if wait:
        gone = partial(hung_up, request.receive)
        entry = await service.pipeline.find(call_id, wait, gone) or entry
    return await state_of(service, profile, caller, entry)


async def state_of(
    service: Service, profile: Profile, caller: Caller, entry: CallRecord
) -> Response:
    entry = await service.pipeline.for_reply(profile, caller, entry)
    state = {"state": entry.state, "ok": entry.ok, "result": entry.result}
    if USER in entry.awaits and caller.user == entry.user_id:
        arguments = for_user(entry, profile)
        state["confirm"] = {"tool": entry.name, "arguments": arguments, "shown": entry.shown}
    elif entry.waits_for:
        state["waits_for"] = entry.waits_for
    return with_files(state, entry.file_contents)


_ECHO = {"name": "echo", "arguments": '{"message": "hello"}'}
_TURN = {
    "schema": {"type": ["object", "array"]},
    "example": {
        "role": "assistant",
        "tool_calls": [{"id": "call_1", "type": "function", "function": _ECHO}],
    },
}


@router.post(
    "/tool_calls",
    response_model=list[dict[str, Any]],
    dependencies=[BEARER],
    openapi_extra={
        "parameters": HEADERS,
        "requestBody": {"required": True, "content": {"application/json": _TURN}},
    },
)
async def run_tool_calls(
    request: Request, service: TheService, caller: TheCaller, format: Format = "openai"
) -> Response:
    """Takes the model's turn as its SDK dumps it, and returns the tool results to append.

    They come in the order of the calls. A turn with no calls gets an empty list.
    """
    profile = await service.pipeline.profile_for(caller, "tool_calls")
    body = await json_body(request, profile)
    asked = await off_loop_if_large(body, lambda: _asked(body, format))
    batch = [call_from(request, caller, profile, call.name, call.arguments) for call in asked]
    for call, each in zip(batch, asked, strict=True):
        if each.id and isinstance(each.id, str):
            call.span_attributes = {"gen_ai.tool.call.id": each.id[:200]}
    replies = await service.pipeline.call_all(batch)
    results = partial(results_of, asked, replies, format, profile.vision)
    is_small = len(replies) < 4 and not any(each.files for each in replies)
    return Json(results()) if is_small else await large_json(results)


def _asked(body: bytes, format: Format) -> list[Asked]:
    try:
        turn = jsontext.loads(decode(body), max_values=None)
    except ValueError as error:
        raise not_a_turn(f"it must be JSON ({error})") from None
    return calls_in(turn, format)
