"""Listing, exporting and erasing users. `auth.erasures` guards their calls under way."""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any
from zipfile import ZIP_DEFLATED, ZipFile

from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.responses import StreamingResponse

from toolcrib.api.access import TheOperator, TheService
from toolcrib.api.operator.requests import JsonRoute, Scratch, download
from toolcrib.auth import audit, erasures, users
from toolcrib.auth.identity import Identity
from toolcrib.core import times
from toolcrib.core.background import every
from toolcrib.core.caller import NAME_CHARS, user_folder
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.core.jsontext import dumps
from toolcrib.db import Connection, Database, dump
from toolcrib.db.paging import Page
from toolcrib.features.continuation.tool import ContinuationUpdateTool
from toolcrib.features.memory.erasure import blank_group
from toolcrib.features.memory.queries import Within
from toolcrib.features.memory.tool import MemoryTool
from toolcrib.features.scripts.tool import RunScriptTool
from toolcrib.ops.backup.archive import old_copies
from toolcrib.ops.replicas import require_files_here
from toolcrib.ops.users import store
from toolcrib.service import Service
from toolcrib.sources.mcp import programs
from toolcrib.toolkit.builtin import BuiltinTool

log = logging.getLogger(__name__)

_CREDENTIALS = {"oauth_secrets", "secrets"}
User = Annotated[str, Query(min_length=1, max_length=NAME_CHARS)]


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    service = app.state.service
    prune = partial(service.db.write, erasures.prune)
    async with every(1, partial(_erase_due, service)), every(3600, prune):
        yield


def _takes_only(*names: str) -> Any:
    """An ignored `profile=` or `dry_run=` would erase more than its sender meant."""

    async def check(request: Request) -> None:
        given = request.query_params
        if not set(given) <= set(names) or len(given.multi_items()) > len(given):
            message = f"This route takes only {', '.join(names)}, and each only once."
            raise RequestError(422, "INVALID_ARGUMENTS", message)

    return Depends(check)


router = APIRouter(route_class=JsonRoute, lifespan=_lifespan)


@router.get("/users", dependencies=[_takes_only("prefix", "group", "limit", "cursor")])
async def list_users(
    service: TheService,
    prefix: Annotated[str | None, Query(max_length=NAME_CHARS)] = None,
    group: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
) -> Page:
    """Everyone who has had a call, a key or a task, in the order of their ids."""
    await service.pipeline.log.caught_up()
    return await service.db.read(users.page, cursor, limit, prefix, group=group)


@router.get(
    "/users/export",
    dependencies=[_takes_only("user")],
    response_class=StreamingResponse,
    responses={200: {"content": {"application/zip": {}}}},
)
async def export_user(
    service: TheService, user: User, file: Scratch, operator: TheOperator
) -> StreamingResponse:
    """A zip of the user's rows and files, from every profile."""
    await require_files_here(service.home, service.db, user)
    await service.pipeline.log.caught_up()
    with ZipFile(file, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.writestr("user.json", dumps({"user": user, "exported_at": times.iso(times.now())}))
        await asyncio.to_thread(_add_rows, service.db, user, archive)
        for tool in service.parts(BuiltinTool):
            await tool.export_user(user, archive)
    if await service.db.read(users.is_listed, user):
        await service.db.write(audit.record, operator, "user.exported", user=user)
    return download(file, f"{user_folder(user)}.zip", "application/zip")


@router.delete("/users", dependencies=[_takes_only("user")])
async def erase_user(service: TheService, user: User, operator: TheOperator) -> dict[str, Any]:
    """Erases the user's data, keys and files for good. Log rows stay, with no text and no id.

    The answer counts the `rows` of each table. `shared` and `copies` say where text may remain.
    """
    db = service.db
    await require_files_here(service.home, db, user)
    await service.pipeline.log.caught_up()
    shared = await _shared_places(service, user)
    # Also for an id that is not listed yet, since its first call may be under way.
    rows = await _erase(service, user, await db.write(_begin, user, operator))
    copies = [str(path) for path in await asyncio.to_thread(old_copies, service.home)]
    copies += [f"the schema {name}" for name in await db.read(dump.schemas_set_aside)]
    if not rows:
        older = f" Older copies may hold one: {', '.join(copies)}." if copies else ""
        message = f"No user has that id. Ids are exact: GET /operator/users lists them.{older}"
        raise RequestError(404, "NOT_FOUND", message)
    return {"status": "erased", "rows": rows, "shared": shared, "copies": copies}


@router.delete("/groups", dependencies=[_takes_only("group")])
async def erase_group(service: TheService, group: User, operator: TheOperator) -> dict[str, Any]:
    """Erases the group's memory scopes, its `memory` calls' text, and its servers' folders."""
    folders = await asyncio.to_thread(programs.erase_group, service.home, group)
    rows = await service.part(MemoryTool).erase_scopes(Within(group=group))
    rows["calls"] = await blank_group(service.db, group)
    if not (folders or any(rows.values())):
        raise RequestError(404, "NOT_FOUND", "Nothing is stored for that group. Ids are exact.")
    await service.db.write(audit.record, operator, "group.erased", group)
    await service.db.empty_wal()
    return {"status": "erased", "rows": rows}


def _begin(db: Connection, user: str, operator: Identity) -> int:
    """The entry cannot name the user. It comes first, as a crash does not stop an erasure."""
    lease = erasures.begin(db, user)
    if users.is_listed(db, user):
        audit.record(db, operator, "user.erased")
    return lease


def _add_rows(database: Database, user: str, archive: ZipFile) -> None:
    with database.snapshot() as db:
        for table in sorted(store.TABLES.keys() - _CREDENTIALS):
            with archive.open(f"tables/{table}.jsonl", "w", force_zip64=True) as lines:
                for row in store.rows(db, table, user):
                    lines.write(f"{dumps(_readable(row))}\n".encode())
        for file in store.files_of_calls(db, user):
            name = re.sub(r"[^\w.-]", "_", file.name)[-100:]
            archive.writestr(f"calls/{file.call_id}/{file.position}-{name}", file.data)


def _readable(row: dict[str, Any]) -> dict[str, Any]:
    """Times in ISO 8601. Bytes are vectors and hashes, which are derived from the rest."""
    return {
        name: times.iso(value) if isinstance(value, int) and f"_{name}".endswith("_at") else value
        for name, value in row.items()
        if not isinstance(value, bytes)
    }


async def _shared_places(service: Service, user: str) -> list[dict[str, Any]]:
    """Where the user's logged calls wrote, beyond what is theirs alone."""
    found: Counter[tuple[str, str, str]] = Counter()
    for profile, tool, scope, count in await service.db.read(store.shared_scopes, user):
        found[profile, tool, f"the memory scope {scope}"] += count
    for profile, receiver, count in await service.db.read(store.tasks_for_others, user):
        found[profile, "task_inbox", f"the calls of {receiver}, which got the task"] += count
    for profile, tool, action, count in await service.db.read(store.calls_that_ran, user):
        if place := _place(service, profile, tool, action):
            found[profile, tool, place] += count
    return [
        {"profile": profile, "tool": tool, "place": place, "calls": count}
        for (profile, tool, place), count in sorted(found.items())
    ]


def _place(service: Service, profile_id: str, name: str, action_name: str) -> str | None:
    """Where such a call may leave text that an erasure does not reach, memories apart."""
    tool, entry = service.registry.find(name), service.profiles.entries().get(profile_id)
    action = tool.actions.get(action_name) if tool else None
    if action and (action.effect == "read" or action.read_only):
        return None
    if isinstance(tool, RunScriptTool):  # its inner calls have rows of their own
        return None
    if not (isinstance(tool, BuiltinTool) and tool.keeps_data):
        return "outside Toolcrib"
    if action and action.effect == "write":  # rows, which name their user
        return None
    profile = entry.profile if entry else None
    is_per_user = profile is not None and profile.per_user
    if isinstance(tool, ContinuationUpdateTool):
        return None if is_per_user else "the profile's continuation document"
    folders = [f"the folder {each}" for each in profile.workspace.write] if profile else []
    return " or ".join(folders if is_per_user else ["the profile's workspace", *folders])


async def _erase_due(service: Service) -> None:
    """Finish the erasures that a crash interrupted, or that a call outlasted."""
    db = service.db
    while await db.read(erasures.any_due) and (due := await db.write(erasures.take_due)):
        await _erase(service, *due)


async def _erase(service: Service, user: str, lease: int) -> dict[str, int]:
    # First what would let the user, or an approver, start more work.
    erased = await _erase_rows(service, user, ["keys", "oauth_secrets", "secrets", "calls"])
    await service.keyring.refresh()
    await require_files_here(service.home, service.db, user)  # if it was taken up after a crash
    if erased["secrets"]:
        await service.vault.expire_caches()
    for tool in service.parts(BuiltinTool):
        try:
            erased += Counter(await tool.erase_user(user))
        except (OSError, ToolError) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
            message = f"{tool.name} could not erase a user's data: {cause}. It is tried again."
            raise RequestError(503, "UNAVAILABLE", message, erasures.RETRY_SECONDS) from None
    # A schedule may fire between two tables, so go on until a pass finds nothing.
    while found := await _erase_rows(service, user, store.TABLES):
        erased += found
    await service.db.write(erasures.end, user, lease)
    if not await service.db.empty_wal():
        log.warning("A reader kept an erased user's pages in SQLite's WAL. Erase the user again.")
    return dict(erased)


async def _erase_rows(service: Service, user: str, tables: Iterable[str]) -> Counter[str]:
    erased: Counter[str] = Counter()
    for table in tables:
        while count := await service.db.write(store.erase, table, user):
            erased[table] += count
    return erased
