"""The profiles, and their tools' definitions."""

import hashlib
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from toolcrib.api.access import BEARER, TheCaller, TheProfile, TheService
from toolcrib.api.calls import burst_tick
from toolcrib.api.dialects import openapi
from toolcrib.api.dialects.definitions import Format, translate
from toolcrib.api.replies import FAILURES, CallReply, Failure, Json
from toolcrib.core.errors import RequestError

router = APIRouter(prefix="/profiles", tags=["Agents"], responses=FAILURES, dependencies=[BEARER])

SCHEMAS = "#/components/schemas/"


@router.get("")
async def list_profiles(service: TheService, caller: TheCaller) -> list[dict[str, str]]:
    """The profiles that this key reaches. A broken one has an `error` too."""
    return [
        {"id": id, "description": entry.profile.description}
        if entry.profile
        else {"id": id, "description": "", "error": str(entry.fault)}
        for id, entry in service.profiles.entries().items()
        if caller.reaches(id)
    ]


@router.get("/{profile_id}/tools", response_model=list[dict[str, Any]], responses={304: {}})
async def list_tools(
    request: Request, service: TheService, profile: TheProfile, format: Format = "openai"
) -> Response:
    """Ready to pass as `tools=`. The bytes change only when the tools do, so prompt caches hold."""
    await service.registry.mounts.before_listing(profile)
    definitions = service.registry.definitions(profile, burst_tick(request.scope) is not None)
    response = Json([translate(each, format) for each in definitions])
    etag = response.headers["ETag"] = f'"{hashlib.sha256(response.body).hexdigest()[:32]}"'
    if etag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers={"ETag": etag})
    return response


@router.get("/{profile_id}/tools/{name}")
async def get_tool(
    request: Request, service: TheService, profile: TheProfile, name: str, format: Format = "openai"
) -> dict[str, Any]:
    await service.registry.mounts.before_listing(profile)
    for definition in service.registry.definitions(profile, burst_tick(request.scope) is not None):
        if definition["name"] == name:
            return translate(definition, format)
    where = f"profiles/{profile.id}.yaml -> allowed_tools"
    raise RequestError(404, "NOT_FOUND", f"This profile has no tool '{name[:80]}'. See {where}.")


@router.get("/{profile_id}/openapi.json")
async def get_profile_openapi(
    request: Request, service: TheService, profile: TheProfile
) -> dict[str, Any]:
    """This profile's tools alone, one operation each: for Open WebUI and ChatGPT Actions."""
    await service.registry.mounts.before_listing(profile)
    offered = service.registry.offered(profile, burst_tick(request.scope) is not None)
    replies: dict[str, type[BaseModel]] = {"200": CallReply, "default": Failure}
    responses = {
        status: {
            "description": model.__doc__,
            "content": {"application/json": {"schema": {"$ref": SCHEMAS + model.__name__}}},
        }
        for status, model in replies.items()
    }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": f"Toolcrib: {profile.id}",
            "description": profile.description,
            "version": request.app.version,
        },
        "servers": [{"url": f"{request.base_url}profiles/{profile.id}"}],
        "security": [{"key": []}],
        "paths": openapi.paths(profile, offered, responses),
        "components": {
            "schemas": {model.__name__: model.model_json_schema() for model in replies.values()},
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }
