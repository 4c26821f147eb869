"""The older JSONL formats, in and out.

Both go by way of a temporary file, so that a slow client never holds the database.
"""

import asyncio
from collections import Counter
from typing import Any, Literal

from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse

from toolcrib.api.access import TheOperator, TheService
from toolcrib.api.bodies import allow_any_size
from toolcrib.api.operator.requests import Scratch, download
from toolcrib.auth import audit
from toolcrib.core.errors import RequestError
from toolcrib.ops.legacy import files
from toolcrib.ops.legacy.formats import FORMATS
from toolcrib.ops.legacy.reader import Row, read_rows

router = APIRouter()

JSONL = "application/x-ndjson"
CONTENT = {"content": {JSONL: {"schema": {"type": "string"}}}}
REJECTS_SHOWN = 100
BATCH_CHARS = 50_000
"""Small, as each batch shares a commit with the agents' writes."""


@router.post("/import", openapi_extra={"requestBody": CONTENT})
async def import_file(
    request: Request, service: TheService, operator: TheOperator, file: Scratch
) -> dict[str, Any]:
    """The body is one JSONL file of any size. Sending it again adds nothing."""
    allow_any_size(request)
    async for chunk in request.stream():
        await asyncio.to_thread(file.write, chunk)
    if (kind := await asyncio.to_thread(files.format_of, file, "")) is None:
        problem = "The body holds no tasks, memories, messages or denials."
        raise RequestError(400, "BAD_REQUEST", f"{problem} Send one file: --data-binary @FILE.")
    tally = Counter(added=0, known=0, different=0, rejected=0)
    rejects: list[dict[str, Any]] = []

    def reject(row: Row) -> None:
        tally["rejected"] += 1
        if len(rejects) < REJECTS_SHOWN:
            rejects.append({"line": row.number, "problem": row.problem})

    await service.db.write(audit.record, operator, "data.imported", kind.name)
    batches = files.batches(kind, read_rows(file), reject, BATCH_CHARS)
    while batch := await asyncio.to_thread(next, batches, None):
        tally.update(await service.db.write(files.save, kind, batch))
    return {"format": kind.name, **tally, "rejects": rejects}


@router.get("/export/{name}", response_class=StreamingResponse, responses={200: CONTENT})
async def export_file(
    service: TheService,
    operator: TheOperator,
    name: Literal["tasks", "memories", "inbox", "boundary_events"],
    file: Scratch,
) -> StreamingResponse:
    """One file of the older formats, from one snapshot."""
    kind = next(each for each in FORMATS if each.name == name)

    def write() -> None:
        with service.db.snapshot() as db:
            file.writelines(map(files.as_line, kind.export(db)))

    await service.db.write(audit.record, operator, "data.exported", name)
    await service.pipeline.log.caught_up()
    await asyncio.to_thread(write)
    return download(file, kind.path.rpartition("/")[2], JSONL)
