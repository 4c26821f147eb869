"""The profiles, and their tools' definitions."""

import asyncio
import hashlib
import logging
from functools import lru_cache
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from toolcrib.api.access import BEARER, TheCaller, TheIdentity, TheProfile, TheService
from toolcrib.api.calls import burst_tick
from toolcrib.api.dialects.definitions import Format, openapi_paths, translate
from toolcrib.api.replies import FAILURES, CallReply, Failure
from toolcrib.calls.registry import Listed, too_many
from toolcrib.core.errors import RequestError
from toolcrib.core.jsontext import dumps

log = logging.getLogger(__name__)
router = APIRouter(prefix="/profiles", tags=["Agents"], responses=FAILURES, dependencies=[BEARER])

SCHEMAS = "#/components/schemas/"
_LIMITED = {"openai": "Chat Completions", "gemini": "Gemini"}


async def _tools_of(
    request: Request, service: TheService, profile: TheProfile, caller: TheCaller
) -> list[Listed]:
    return await service.registry.listing(profile, burst_tick(request.scope) is not None, caller)


TheTools = Annotated[list[Listed], Depends(_tools_of)]


@router.get("")
def list_profiles(service: TheService, caller: TheIdentity) -> list[dict[str, str]]:
    """The profiles that this key reaches. A broken one has an `error` too."""
    # Not async, so that it runs on a thread: it may have to read every profile again.
    return [
        {"id": id, "description": entry.profile.description}
        if entry.profile
        else {"id": id, "description": "", "error": str(entry.fault)}
        for id, entry in service.profiles.entries().items()
        if caller.reaches(id)
    ]


@router.get("/{profile_id}/tools", response_model=list[dict[str, Any]], responses={304: {}})
async def list_tools(
    request: Request, profile: TheProfile, listed: TheTools, format: Format = "openai"
) -> Response:
    """Ready to pass as `tools=`. The bytes change only when the tools do, so prompt caches hold."""
    if client := _LIMITED.get(format.partition("-")[0]):
        _warn_once(profile.id, len(listed), client)
    # One tool at a time, since one call of the encoder holds the GIL throughout.
    pieces = (dumps(translate(each.definition, format)) for each in listed)
    body = await asyncio.to_thread(lambda: f"[{','.join(pieces)}]".encode())
    response = Response(body, media_type="application/json")
    etag = response.headers["ETag"] = f'"{hashlib.sha256(response.body).hexdigest()[:32]}"'
    if etag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers={"ETag": etag})
    return response


@router.get("/{profile_id}/tools/{name}")
async def get_tool(
    profile: TheProfile, listed: TheTools, name: str, format: Format = "openai"
) -> dict[str, Any]:
    for each in listed:
        if each.definition["name"] == name:
            return translate(each.definition, format)
    where = f"profiles/{profile.id}.yaml -> allowed_tools"
    raise RequestError(404, "NOT_FOUND", f"This profile has no tool '{name[:80]}'. See {where}.")


@router.get("/{profile_id}/openapi.json")
async def get_profile_openapi(
    request: Request, service: TheService, profile: TheProfile, listed: TheTools
) -> dict[str, Any]:
    """This profile's tools alone, one operation each: for Open WebUI and ChatGPT Actions."""
    _warn_once(profile.id, len(listed), "ChatGPT Actions")
    replies: dict[str, type[BaseModel]] = {"200": CallReply, "default": Failure}
    responses = {
        status: {
            "description": model.__doc__,
            "content": {"application/json": {"schema": {"$ref": SCHEMAS + model.__name__}}},
        }
        for status, model in replies.items()
    }
    models = [(model, "serialization") for model in replies.values()]
    _, schemas = models_json_schema(models, ref_template=SCHEMAS + "{model}")  # type: ignore[arg-type]
    return {
        "openapi": "3.1.0",
        "info": {
            "title": f"Toolcrib: {profile.id}",
            "description": profile.description,
            "version": request.app.version,
        },
        "servers": [{"url": f"{request.base_url}profiles/{profile.id}"}],
        "security": [{"key": []}],
        "paths": await asyncio.to_thread(openapi_paths, listed, profile, responses),
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


@lru_cache(maxsize=1024)
def _warn_once(profile_id: str, count: int, client: str) -> None:
    if advice := too_many(count, client):
        log.warning("Profile %s: %s", profile_id, advice)
