"""The users: list, export and erase."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query
from fastapi.responses import StreamingResponse

from toolcrib.api.access import TheService
from toolcrib.api.operator.requests import JsonRoute
from toolcrib.auth import erasures, users
from toolcrib.core.background import every
from toolcrib.core.caller import NAME_CHARS, user_folder
from toolcrib.db.paging import Page
from toolcrib.ops.users import erase, export

User = Annotated[str, Query(min_length=1, max_length=NAME_CHARS)]


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    service = app.state.service
    prune = partial(service.db.write, erasures.prune)
    async with every(1, partial(erase.erase_due, service)), every(3600, prune):
        yield


router = APIRouter(prefix="/users", route_class=JsonRoute, lifespan=_lifespan)


@router.get("")
async def list_users(
    service: TheService,
    prefix: Annotated[str | None, Query(max_length=NAME_CHARS)] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
) -> Page:
    """Everyone who has had a call, a key or a task, in the order of their ids."""
    await service.pipeline.log.caught_up()
    return await service.db.read(users.page, cursor, limit, prefix)


def _scratch_file(service: TheService) -> Iterator[IO[bytes]]:
    """It has no name, so no crash leaves a copy of the user's data behind."""
    with TemporaryFile(dir=service.home.data) as file:
        yield file


@router.get(
    "/export",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/zip": {}}}},
)
async def export_user(
    service: TheService, user: User, file: Annotated[IO[bytes], Depends(_scratch_file)]
) -> StreamingResponse:
    """A zip of the user's rows and files, from every profile."""
    await export.export_user(service, user, file)
    headers = {
        "Content-Length": str(file.tell()),
        "Content-Disposition": f'attachment; filename="{user_folder(user)}.zip"',
    }
    file.seek(0)
    chunks = iter(partial(file.read, 1 << 20), b"")
    return StreamingResponse(chunks, media_type="application/zip", headers=headers)


@router.delete("")
async def erase_user(service: TheService, user: User) -> dict[str, Any]:
    """Erases the user's data, keys and files for good. Log rows stay, with no text and no id."""
    return {"status": "erased", "rows": await erase.erase_user(service, user)}
