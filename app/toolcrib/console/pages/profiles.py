"""Each agent's rights, notes and keys, and trying a call against its rules."""

import asyncio
from pathlib import Path
from typing import Any

from fastapi import Response

from toolcrib.api.operator import calls, keys
from toolcrib.auth.keys import every, view
from toolcrib.calls.registry import Offered
from toolcrib.console.pages.calls import typed_arguments
from toolcrib.console.request import ConsoleRequest, Pages, TheOperatorsRequest, invalid
from toolcrib.core.errors import ToolError
from toolcrib.core.files import decode
from toolcrib.core.profile import Profile
from toolcrib.db.paging import slice_of
from toolcrib.service import Service

pages = Pages()
router = pages.router


@router.get("/profiles")
async def profile_list(console: TheOperatorsRequest) -> Response:
    return await _show_all(console)


@router.get("/profiles/{profile_id}")
async def profile(console: TheOperatorsRequest, profile_id: str) -> Response:
    return await _show_one(console, profile_id)


@router.post("/check")
async def check(console: TheOperatorsRequest) -> Response:
    given: dict[str, Any] = console.filled()
    profile_id, text, is_new = (
        given.pop("id", ""),
        given.pop("arguments", "{}"),
        given.pop("new", ""),
    )
    trial = calls.Trial.model_validate({**given, "arguments": typed_arguments(text)})
    # A misspelt conversation would pass for a new one, in which nothing has happened yet.
    if trial.conversation and not is_new:
        only = calls.LogFilter(profile=profile_id, user=trial.user, conversation=trial.conversation)
        known = await calls.list_calls(console.service, only)
        if not any(call["user"] == trial.user for call in known.items):
            raise invalid("conversation", "Unknown conversation, for this profile and user.")
    verdict = await calls.check_call(console.service, profile_id, trial)
    return await _show_one(console, profile_id, verdict=verdict)


@router.post("/keys")
async def create_key(console: TheOperatorsRequest) -> Response:
    # No redirect: the key is shown in this one reply, and is kept nowhere on the way.
    given: dict[str, Any] = console.filled()
    if "group" in given and "user" not in given:
        raise invalid("user", "Name one, as only a user's key has a group.")
    if kind := given.pop("kind", None):
        if "name" not in given:
            raise invalid("name", "Fill this in.")
        given[kind] = given.pop("name")
    if only := given.pop("only", None):
        given["profiles"] = [only]
    given["roles"] = given.get("roles", "").replace(",", " ").split()
    new = keys.NewKey.model_validate(given)
    made = await keys.create_key(console.service, new, console.operator)
    return await (
        _show_one(console, new.profile, made=made) if new.profile else _show_all(console, made)
    )


@router.post("/keys/revoke")
async def revoke_key(console: TheOperatorsRequest) -> Response:
    await keys.revoke_key(console.service, console.field("id"), console.operator)
    return console.done("The key is revoked.")


async def _show_all(console: ConsoleRequest, made: dict[str, Any] | None = None) -> Response:
    service = console.service
    entries = service.profiles.entries()
    page = slice_of([{"id": id} for id in entries], console.query.get("cursor"), 50)
    tools = {each["id"]: _tools(service, entries[each["id"]].profile) for each in page.items}
    # Also the keys of a profile whose file is gone, which no other page would show.
    others = [k for k in await _keys(service) if k["kind"] != "profile" or k["name"] not in entries]
    return await console.show("profiles", page=page, tools=tools, keys=others, made=made)


async def _show_one(console: ConsoleRequest, id: str, **values: Any) -> Response:
    service = console.service
    entries = service.profiles.entries()
    found = entries[id].profile if id in entries else service.profiles.get(id)
    newest = await keys.list_keys(service, keys.KeyFilter(profile=id, limit=20))
    return await console.show(
        "profile",
        id=id,
        tools=_tools(service, found),
        keys=[key for key in await _keys(service) if (key["kind"], key["name"]) == ("profile", id)],
        user_keys=[key for key in newest.items if key["user"]],
        continuation=await asyncio.to_thread(_document, service.home.continuation(id)),
        **values,
    )


async def _keys(service: Service) -> list[dict[str, Any]]:
    """All but users' keys, which may be very many."""
    return [view(row) for row in await service.db.read(every, users=False)]


def _tools(service: Service, profile: Profile | None) -> tuple[Offered, list[str]]:
    """The profile's tools, and why it cannot use some of them."""
    if profile is None:
        return {}, []
    offered, problems = service.registry.offered(profile), set()
    for tool in offered:
        try:
            service.registry.check_names(profile, tool)
        except ToolError as error:
            problems.add(str(error))
    return offered, sorted(problems)


def _document(path: Path) -> str:
    try:
        return decode(path.read_bytes(), "replace")
    except FileNotFoundError:
        return ""
    except OSError as error:
        return f"It cannot be read: {error.strerror}."
