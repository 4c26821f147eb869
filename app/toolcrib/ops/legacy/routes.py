"""The older JSONL formats, in and out.

Both go by way of a temporary file, so that a slow client never holds the database.
"""

import asyncio
from typing import Any, BinaryIO, Literal

from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse

from toolcrib.api.access import TheService
from toolcrib.api.bodies import allow_any_size
from toolcrib.api.operator.requests import Scratch
from toolcrib.core.errors import RequestError
from toolcrib.db import Database
from toolcrib.ops.legacy.exporter import as_line
from toolcrib.ops.legacy.formats import FORMATS
from toolcrib.ops.legacy.importer import format_of, import_rows
from toolcrib.ops.legacy.reader import Row, read_rows

router = APIRouter()

JSONL = "application/x-ndjson"
CONTENT = {"content": {JSONL: {"schema": {"type": "string"}}}}
REJECTS_SHOWN = 100


@router.post("/import", openapi_extra={"requestBody": CONTENT})
async def import_file(request: Request, service: TheService, file: Scratch) -> dict[str, Any]:
    """The body is one JSONL file of any size. Sending it again adds nothing."""
    allow_any_size(request)
    async for chunk in request.stream():
        await asyncio.to_thread(file.write, chunk)
    return await asyncio.to_thread(_import, service.db, file)


def _import(database: Database, file: BinaryIO) -> dict[str, Any]:
    if (kind := format_of(file, "")) is None:
        problem = "The body holds no tasks, memories, messages or denials."
        raise RequestError(400, "BAD_REQUEST", f"{problem} Send one file: --data-binary @FILE.")
    rejects: list[dict[str, Any]] = []

    def reject(row: Row) -> None:
        if len(rejects) < REJECTS_SHOWN:
            rejects.append({"line": row.number, "problem": row.problem})

    tally = import_rows(database, kind, read_rows(file), reject)
    counts = {name: tally[name] for name in ("added", "known", "different", "rejected")}
    return {"format": kind.name, **counts, "rejects": rejects}


@router.get("/export/{name}", response_class=StreamingResponse, responses={200: CONTENT})
async def export_file(
    service: TheService,
    name: Literal["tasks", "memories", "inbox", "boundary_events"],
    file: Scratch,
) -> StreamingResponse:
    """One file of the older formats, from one snapshot."""
    kind = next(each for each in FORMATS if each.name == name)

    def write() -> None:
        with service.db.snapshot() as db:
            file.writelines(map(as_line, kind.export(db)))

    await service.pipeline.log.caught_up()
    await asyncio.to_thread(write)
    headers = {
        "Content-Disposition": f'attachment; filename="{kind.path.rpartition("/")[2]}"',
        "Content-Length": str(file.tell()),
    }
    file.seek(0)
    return StreamingResponse(iter(lambda: file.read(1 << 18), b""), 200, headers, JSONL)
