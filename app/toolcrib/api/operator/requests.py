"""What the operator's routes share: paging, JSON under any content type, and exports' files."""

import inspect
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import cached_property, partial
from tempfile import TemporaryFile
from typing import Annotated, Any, BinaryIO

from fastapi import Depends, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, Field, model_validator
from starlette.datastructures import Headers

from toolcrib.api.access import TheService, identity_of, unfilled
from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core import jsontext
from toolcrib.core.caller import is_unfilled
from toolcrib.core.errors import RequestError, Unavailable
from toolcrib.core.files import decode

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class Paging(BaseModel):
    """A filter that is not known is refused: ignored, it would show more than was asked for."""

    model_config = ConfigDict(extra="forbid")

    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = Field(None, description="The `next` of the page before.")
    profile: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in given.items() if value != ""}


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _JsonRequest(Request):
    @cached_property
    def headers(self) -> Headers:
        headers = Headers(scope=self.scope).mutablecopy()
        headers["content-type"] = "application/json"
        return headers

    async def json(self) -> Any:
        # Each unknown field gets an error, on the event loop. Only staff have use for many.
        is_staff = (await identity_of(self)).kind in ("operator", "approver")
        body, limit = await self.body(), jsontext.MAX_VALUES if is_staff else 1000
        try:
            return await off_loop_if_large(body, lambda: jsontext.loads(decode(body), limit))
        except jsontext.TooManyValues as error:
            raise RequestError(413, "TOO_LARGE", f"The request is too large: {error}.") from None
        except ValueError as error:
            raise RequestError(400, "BAD_REQUEST", f"The body is not JSON: {error}.") from None


class JsonRoute(APIRoute):
    """Plain `curl -d` calls its body a form. These routes take no cookie, so that is safe."""

    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def as_json(request: Request) -> Response:
            request = _JsonRequest(request.scope, request.receive)
            await identity_of(request)  # FastAPI would read the body before it checks the key
            return await handle(request)

        return as_json


async def check_query(request: Request) -> None:
    """Refuse what a route would ignore: `approve?approved=false` must not approve."""
    query = request.query_params
    for name in ("user", "group"):
        if any(map(is_unfilled, query.getlist(name))):
            raise unfilled(name)
    if query and request.method != "GET":
        known = inspect.signature(request.scope["endpoint"]).parameters
        if unknown := query.keys() - known.keys():
            name = min(unknown)[:80]
            message = f"This route takes no '{name}' in its query. Fields go in the body."
            raise RequestError(422, "INVALID_ARGUMENTS", message)


async def _scratch(service: TheService) -> AsyncIterator[BinaryIO]:
    try:
        # Beside the database, since /tmp may be memory.
        with TemporaryFile(dir=service.home.data) as file:
            yield file
    except OSError as error:
        raise Unavailable(f"data/ cannot hold a temporary copy: {error.strerror}.") from None


Scratch = Annotated[BinaryIO, Depends(_scratch)]
"""A file with no name, for an import or export, so that a slow client never holds the database."""


def download(file: BinaryIO, name: str, media_type: str) -> StreamingResponse:
    """Send the file, up to its current position, as an attachment."""
    headers = {
        "Content-Length": str(file.tell()),
        "Content-Disposition": f'attachment; filename="{name}"',
    }
    file.seek(0)
    return StreamingResponse(iter(partial(file.read, 1 << 18), b""), 200, headers, media_type)
