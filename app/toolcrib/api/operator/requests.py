"""What the operator's requests have in common: paging, and JSON under any content type."""

from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, Field, model_validator
from starlette.datastructures import Headers

from toolcrib.core import jsontext
from toolcrib.core.errors import RequestError
from toolcrib.core.text import decode

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class Paging(BaseModel):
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
        try:
            return jsontext.loads(decode(await self.body()))
        except ValueError as error:
            raise RequestError(400, "BAD_REQUEST", f"The body is not JSON: {error}.") from None


class JsonRoute(APIRoute):
    """Plain `curl -d` calls its body a form. These routes take no cookie, so that is safe."""

    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def as_json(request: Request) -> Response:
            return await handle(_JsonRequest(request.scope, request.receive))

        return as_json
