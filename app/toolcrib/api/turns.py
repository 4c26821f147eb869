"""Running all the calls of a model's turn."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from toolcrib.api.access import BEARER, TheCaller, TheService
from toolcrib.api.bodies import json_body
from toolcrib.api.calls import HEADERS, call_from
from toolcrib.api.dialects.definitions import Format
from toolcrib.api.dialects.turns import Asked, calls_in, not_a_turn, results_of
from toolcrib.api.replies import FAILURES, Json, large_json
from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core import jsontext
from toolcrib.core.text import decode

router = APIRouter(prefix="/profiles/{profile_id}", tags=["Agents"], responses=FAILURES)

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
