"""Sending an export that was written to a temporary file."""

from functools import partial
from typing import BinaryIO

from fastapi.responses import StreamingResponse


def download(file: BinaryIO, name: str, media_type: str) -> StreamingResponse:
    """Send the file, up to its current position, as an attachment."""
    headers = {
        "Content-Length": str(file.tell()),
        "Content-Disposition": f'attachment; filename="{name}"',
    }
    file.seek(0)
    return StreamingResponse(iter(partial(file.read, 1 << 18), b""), 200, headers, media_type)
