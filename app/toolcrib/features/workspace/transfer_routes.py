"""Download, upload and delete a workspace's files, as calls of read_file and write_file."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Annotated, Any, BinaryIO
from urllib.parse import quote

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from toolcrib.api.access import BEARER, TheCaller, TheService
from toolcrib.api.bodies import allow_any_size
from toolcrib.api.calls import call_from
from toolcrib.api.replies import FAILURES, Json, as_request_error
from toolcrib.calls.call import Reply
from toolcrib.calls.policy import DENIED
from toolcrib.core.background import in_thread
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.documents.kinds import media_type_of
from toolcrib.features.workspace.file_tools import ReadFileTool, WriteFileTool
from toolcrib.features.workspace.policy import Workspace, Workspaces, as_tool_errors
from toolcrib.sandbox.base import MB
from toolcrib.sandbox.grants import Access
from toolcrib.toolkit.builtin import PolicySubject, RequestTool
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid

router = APIRouter(
    prefix="/profiles/{profile_id}/files", tags=["Files"], responses=FAILURES, dependencies=[BEARER]
)

# A file takes as long as its client's line needs. A body that stalls is cut off elsewhere.
_SECONDS = 6 * 3600
# Other uploads use up the same disk, so a long one looks again at these steps.
_ROOM_STEP = 16 * MB
_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_STATUSES = {
    **dict.fromkeys([DENIED, "PERMISSION_DENIED", "STASIS"], 403),
    "NOT_FOUND": 404,
    "TIMEOUT": 408,
    "TOO_LARGE": 413,
    "INTERNAL": 500,
    "UNAVAILABLE": 503,
}
# An agent wrote these bytes, and the console lives at the same origin.
_NEVER_A_PAGE = {
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "Cache-Control": "no-store",
}
_ACTIVE = ("html", "xml", "script", "css")


class Transfer(RequestTool):
    """One request. It is judged as read_file or write_file, and does its work in their place."""

    keeps_data = True

    def __init__(self, request: Request, service: TheService, caller: TheCaller, path: str) -> None:
        self.request, self._pipeline, self._caller = request, service.pipeline, caller
        is_read = request.method == "GET"
        self._judged_as = service.part(ReadFileTool) if is_read else service.part(WriteFileTool)
        self._path, self._placeholders = path, {} if is_read else {"content": ""}
        self.workspaces = self._judged_as.workspaces
        action = replace(self._judged_as.actions[""], run=self._run, timeout=_SECONDS)
        super().__init__(self._judged_as.name, action)

    async def call(self, work: Callable[[Context, str], Awaitable[dict[str, Any]]]) -> Reply:
        self._work = work
        profile = await self._pipeline.profile_for(self._caller, self.name)
        arguments = {"path": self._path, **self._placeholders}
        call = call_from(self.request, self._caller, profile, self.name, arguments)
        # These methods are idempotent as they are, and a repeat could not compare the bytes.
        return await self._pipeline.call(replace(call, tool=self, key=None))

    async def subjects(self, action: str, args: BaseModel, ctx: Context) -> list[PolicySubject]:
        unknown = ("content", "new_text") if self._placeholders else ()
        subjects = await self._judged_as.subjects(action, args, ctx)
        return [subject._replace(unknown=unknown) for subject in subjects]

    async def _run(self, args: Any, ctx: Context) -> dict[str, Any]:
        if args.model_dump(exclude_defaults=True, exclude={"path"}) != self._placeholders:
            message = f"This profile fixes arguments of {self.name} that a transfer cannot keep to."
            raise ToolError("PERMISSION_DENIED", message)
        return await self._work(ctx, args.path)

    def check_size(self, size: int) -> None:
        if size > (limit := self.workspaces.settings().max_file_mb) * MB:
            message = f"A file may have {limit} MB (tool_config.bash.max_file_mb)."
            raise ToolError("TOO_LARGE", message)


TheTransfer = Annotated[Transfer, Depends()]


@router.get("/{path:path}", response_class=Response, responses={200: {"content": _BYTES}})
async def download_file(transfer: TheTransfer, path: str) -> Response:
    """A file's bytes. It counts as a call of `read_file`."""
    opened: list[BinaryIO] = []

    async def open_file(ctx: Context, path: str) -> dict[str, Any]:
        opened.append(await in_thread(partial(transfer.workspaces.open, ctx, path)))
        transfer.check_size(size := os.fstat(opened[0].fileno()).st_size)
        return {"status": "downloaded", "path": path, "bytes": size}

    reply = await transfer.call(open_file)
    if not reply.ok:
        for file in opened:
            file.close()
        return _answer(reply)
    name, size = PurePath(path).name, reply.result["bytes"]
    media_type = media_type_of(name)
    headers = {
        **_NEVER_A_PAGE,
        "Content-Type": "application/octet-stream" if media_type.endswith(_ACTIVE) else media_type,
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "Content-Length": str(size),
    }
    # No FileResponse: it would open the path again, and follow a link that was swapped in.
    return StreamingResponse(_chunks(opened[0], size), headers=headers)


@router.put("/{path:path}", openapi_extra={"requestBody": {"content": _BYTES}})
async def upload_file(transfer: TheTransfer) -> Response:
    """Creates or replaces the file with the body's bytes. It counts as a call of `write_file`."""
    request, workspaces = transfer.request, transfer.workspaces
    if request.headers.get("content-type", "").startswith("multipart/form-data"):
        message = "Send the file's bytes as the body, and not as a form: curl -T FILE URL."
        raise RequestError(415, "BAD_REQUEST", message)
    if "content-range" in request.headers or "content-encoding" in request.headers:
        message = "Send the whole file as it is, with no Content-Range or Content-Encoding."
        raise RequestError(400, "BAD_REQUEST", message)

    async def receive_file(ctx: Context, path: str) -> dict[str, Any]:
        transfer.check_size(declared := int(request.headers.get("content-length", 0)))
        workspace = await in_thread(partial(workspaces.of, ctx))
        quota = workspaces.quota(workspace)
        await in_thread(partial(quota.require, declared))
        allow_any_size(request)
        spool, size = await in_thread(partial(_new_spool, workspace, path)), 0
        try:
            async for chunk in _blocks(request):
                transfer.check_size(size := size + len(chunk))
                if size % _ROOM_STEP < len(chunk):
                    await in_thread(partial(quota.require, size))
                with as_tool_errors(path):
                    await asyncio.to_thread(spool.write, chunk)
            await in_thread(partial(workspaces.store, ctx, path, spool))
        except (RequestError, ClientDisconnect) as error:
            cause = as_request_error(error)
            raise ToolError(cause.code, f"{cause} The file is as it was.") from None
        finally:
            await asyncio.to_thread(spool.close)
        return {"status": "uploaded", "path": path, "bytes": size}

    return _answer(await transfer.call(receive_file))


@router.delete("/{path:path}")
async def delete_file(transfer: TheTransfer) -> Response:
    """It counts as a call of `write_file`."""
    return _answer(await transfer.call(partial(transfer.invoke, _delete, transfer.workspaces)))


def _answer(reply: Reply) -> Response:
    status = 200 if reply.ok else _STATUSES.get(reply.result["error"], 400)
    message = {} if reply.ok else {"message": "This profile may not call the tool."}
    return Json({**message, **reply.result, "call_id": reply.call_id}, status)


async def _blocks(request: Request) -> AsyncIterator[bytearray]:
    """The body a megabyte at a time, since each write costs a trip to a thread."""
    block = bytearray()
    async for chunk in request.stream():
        block += chunk
        if len(block) >= MB:
            yield block
            block = bytearray()
    yield block


async def _chunks(file: BinaryIO, left: int) -> AsyncIterator[bytes]:
    """No more than the length that was announced, though the file may have grown."""
    with file:
        while left and (chunk := await asyncio.to_thread(file.read, min(left, MB))):
            left -= len(chunk)
            yield chunk


def _new_spool(workspace: Workspace, path: str) -> BinaryIO:
    """A file with no name to receive an upload, so that a broken one leaves nothing behind."""
    if path.endswith("/") or os.path.isdir(workspace.resolve(path, Access.WRITE)):
        raise invalid(f"{path or 'This path'} names a folder. Add the file's name.")
    with as_tool_errors(path):
        return tempfile.TemporaryFile(dir=workspace.tmp)


def _delete(workspaces: Workspaces, ctx: Context, path: str) -> dict[str, Any]:
    workspace = workspaces.of(ctx)
    real = workspace.resolve(path, Access.WRITE)
    folder, name = os.path.split(path)
    # The rules have judged a link's target, which is not what the caller means to lose.
    if name and real != os.path.join(workspace.locate(folder), name):
        raise invalid(f"{path} is a symlink or a folder. Only a file can be deleted.")
    with workspaces.changing(ctx, path) as entry:
        entry.open("r+b").close()  # As for a write, the file's own permission counts.
        os.unlink(entry.name, dir_fd=entry.folder)
    return {"status": "deleted", "path": path}
