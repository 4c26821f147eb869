"""The users: list, export and erase."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any
from zipfile import ZIP_DEFLATED, ZipFile

from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.responses import StreamingResponse

from toolcrib.api.access import TheService
from toolcrib.api.operator.download import download
from toolcrib.api.operator.requests import JsonRoute, Scratch
from toolcrib.auth import erasures, users
from toolcrib.core import times
from toolcrib.core.background import every
from toolcrib.core.caller import NAME_CHARS, user_folder
from toolcrib.core.errors import RequestError
from toolcrib.core.jsontext import dumps
from toolcrib.db import Database
from toolcrib.db.paging import Page
from toolcrib.ops.users import erase, store
from toolcrib.toolkit.builtin import BuiltinTool

_CREDENTIALS = {"oauth_secrets"}
User = Annotated[str, Query(min_length=1, max_length=NAME_CHARS)]


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    service = app.state.service
    prune = partial(service.db.write, erasures.prune)
    async with every(1, partial(erase.erase_due, service)), every(3600, prune):
        yield


def _takes_only(*names: str) -> Any:
    """An ignored `profile=` or `dry_run=` would erase more than its sender meant."""

    async def check(request: Request) -> None:
        given = request.query_params
        if not set(given) <= set(names) or len(given.multi_items()) > len(given):
            message = f"This route takes only {', '.join(names)}, and each only once."
            raise RequestError(422, "INVALID_ARGUMENTS", message)

    return Depends(check)


router = APIRouter(prefix="/users", route_class=JsonRoute, lifespan=_lifespan)


@router.get("", dependencies=[_takes_only("prefix", "limit", "cursor")])
async def list_users(
    service: TheService,
    prefix: Annotated[str | None, Query(max_length=NAME_CHARS)] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
) -> Page:
    """Everyone who has had a call, a key or a task, in the order of their ids."""
    await service.pipeline.log.caught_up()
    return await service.db.read(users.page, cursor, limit, prefix)


@router.get(
    "/export",
    dependencies=[_takes_only("user")],
    response_class=StreamingResponse,
    responses={200: {"content": {"application/zip": {}}}},
)
async def export_user(service: TheService, user: User, file: Scratch) -> StreamingResponse:
    """A zip of the user's rows and files, from every profile."""
    await service.pipeline.log.caught_up()
    with ZipFile(file, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.writestr("user.json", dumps({"user": user, "exported_at": times.iso(times.now())}))
        await asyncio.to_thread(_add_rows, service.db, user, archive)
        for tool in service.parts(BuiltinTool):
            await tool.export_user(user, archive)
    return download(file, f"{user_folder(user)}.zip", "application/zip")


@router.delete("", dependencies=[_takes_only("user")])
async def erase_user(service: TheService, user: User) -> dict[str, Any]:
    """Erases the user's data, keys and files for good. Log rows stay, with no text and no id."""
    return await erase.erase_user(service, user)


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
