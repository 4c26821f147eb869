"""Each agent's rights, notes and keys."""

import asyncio
from pathlib import Path
from typing import Any

from fastapi import Response

from toolcrib.api.operator import keys
from toolcrib.auth.keys import every, view
from toolcrib.console.visit import TheVisit, Visit, page_router
from toolcrib.core.files import read_text
from toolcrib.core.profile import Profile, names_call
from toolcrib.service import Service

router = page_router()


@router.get("/profiles")
async def profile_list(visit: TheVisit) -> Response:
    return await _show(visit, None)


@router.get("/profiles/{profile_id}")
async def profile(visit: TheVisit, profile_id: str) -> Response:
    return await _show(visit, profile_id)


@router.post("/keys")
async def create_key(visit: TheVisit) -> Response:
    # No redirect: the key is shown in this one reply, and is kept nowhere on the way.
    new = keys.NewKey.model_validate(visit.form)
    return await _show(visit, new.profile, await keys.create_key(visit.service, new))


@router.post("/keys/revoke")
async def revoke_key(visit: TheVisit) -> Response:
    await keys.revoke_key(visit.service, visit.field("id"))
    return visit.done("The key is revoked.")


async def _show(visit: Visit, id: str | None, made: dict[str, Any] | None = None) -> Response:
    service = visit.service
    entries = service.profiles.entries()
    stored = [view(row) for row in await service.db.read(every)]
    if id is None:
        tools = {name: _tools(service, entry.profile) for name, entry in entries.items()}
        # Also the keys of a profile whose file is gone, which no other page would show.
        others = [key for key in stored if key["kind"] != "profile" or key["name"] not in entries]
        return await visit.show("profiles", tools=tools, keys=others, made=made)
    found = entries[id].profile if id in entries else service.profiles.get(id)
    return await visit.show(
        "profile",
        id=id,
        tools=_tools(service, found),
        keys=[key for key in stored if (key["kind"], key["name"]) == ("profile", id)],
        made=made,
        continuation=await asyncio.to_thread(_document, service.home.continuation(id)),
    )


def _tools(service: Service, profile: Profile | None) -> dict[str, dict[str, bool]]:
    """Each tool's actions, and whether each needs approval."""
    if profile is None:
        return {}
    return {
        tool.name: {each: names_call(profile.require_approval, tool.name, each) for each in actions}
        for tool, actions in service.registry.offered(profile).items()
    }


def _document(path: Path) -> str:
    try:
        return read_text(path)
    except FileNotFoundError:
        return ""
    except OSError as error:
        return f"It cannot be read: {error.strerror}."
