"""The shapes of replies, and what each failure becomes."""

from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from http import HTTPStatus
from typing import Any, Literal

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from toolcrib.calls.sizes import off_loop
from toolcrib.core.errors import ConfigError, RequestError, ToolError, Unavailable
from toolcrib.core.files import is_shortage
from toolcrib.core.jsontext import dumps
from toolcrib.toolkit.result import File

_BASE64_STEP = 3 * 65_536  # a multiple of three, so that only the last piece is padded
_PAGE_STEP = 20


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return dumps(content).encode()


class JsonPage(StreamingResponse, Json):
    """A page of a list, encoded a few items at a time: 1,000 long ones can take 100 MB.

    It is a `Json` too, or FastAPI would leave the page's schema out of the OpenAPI document.
    """

    def __init__(self, content: dict[str, Any], status_code: int = 200, **options: Any) -> None:
        super().__init__(self._pieces(content["items"], content["next"]), status_code, **options)

    @staticmethod
    def _pieces(items: list[Any], cursor: str | None) -> Iterator[str]:
        yield '{"items":['
        for start in range(0, len(items), _PAGE_STEP):
            yield ("," if start else "") + dumps(items[start : start + _PAGE_STEP])[1:-1]
        yield f'],"next":{dumps(cursor)}}}'


async def large_json(content: Callable[[], Any]) -> Json:
    """A reply that is built and encoded on a thread."""
    return await off_loop(lambda: Json(content()))


def with_files(body: dict[str, Any], files: Sequence[File]) -> Response:
    """The body with `files` added. Encoding 20 MB at one go would hold up every other call."""

    def pieces() -> Iterator[str | bytes]:
        before = f'{dumps(body)[:-1]},"files":['
        for file in files:
            labels = dumps({"name": file.name, "media_type": file.media_type})
            yield f'{before}{labels[:-1]},"data":"'
            for start in range(0, len(file.data), _BASE64_STEP):
                yield b64encode(file.data[start : start + _BASE64_STEP])
            before = '"},'
        yield '"}]}'

    return StreamingResponse(pieces(), media_type=Json.media_type) if files else Json(body)


class Failure(BaseModel):
    """For the programmer. What the model should hear comes with status 200."""

    error: str
    message: str


class ReplyFile(BaseModel):
    name: str
    media_type: str
    data: str
    """In base64."""


class CallReply(BaseModel):
    """Give `result` to the model, whatever `ok` says."""

    ok: bool
    call_id: str
    result: Any
    repairs: list[str] = []
    files: list[ReplyFile] = []


class CallState(BaseModel):
    state: Literal["pending_approval", "running", "done", "rejected", "expired", "unknown"]
    ok: bool | None
    result: Any
    confirm: dict[str, Any] | None = None
    waits_for: str | None = None
    files: list[ReplyFile] = []


FAILURES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Failure, "description": "The request is at fault."},
    503: {"model": Failure, "description": "Nothing was done. Try again after Retry-After."},
}


def failure(error: RequestError, headers: Mapping[str, str] | None = None) -> Response:
    response = Json({"error": error.code, "message": str(error)}, error.status, headers)
    if error.retry_after:
        response.headers["Retry-After"] = str(error.retry_after)
    if error.status == HTTPStatus.UNAUTHORIZED:
        response.headers.setdefault("WWW-Authenticate", "Bearer")
    return response


def as_request_error(error: BaseException) -> RequestError:
    match error:
        case RequestError():
            return error
        case ConfigError():
            return Unavailable(str(error))
        case ToolError():
            return RequestError(404 if error.code == "NOT_FOUND" else 400, error.code, str(error))
        case RequestValidationError():
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            why = first["msg"].removeprefix("Value error, ")
            return RequestError(422, "INVALID_ARGUMENTS", f"{where}: {why}.")
        # FastAPI wraps whatever is raised while it reads a body.
        case HTTPException(__cause__=RequestError() as cause):
            return cause
        case HTTPException():
            message = f"{error.detail}. /docs lists the routes and what they take."
            return RequestError(error.status_code, HTTPStatus(error.status_code).name, message)
    return RequestError(400, "BAD_REQUEST", "The request broke off.")


def answer_failures(app: FastAPI) -> None:
    @app.exception_handler(OSError)
    async def answer_shortage(request: Request, error: OSError) -> Response:
        if not is_shortage(error):
            raise error
        return failure(Unavailable(f"The service is short of resources: {error.strerror}."))

    async def answer(request: Request, error: Exception) -> Response:
        return failure(as_request_error(error), getattr(error, "headers", None))

    for kind in (RequestError, ToolError, RequestValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, answer)
