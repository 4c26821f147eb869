"""The process that reads documents, one after another, until its stdin closes.

A request is its pickled arguments, and then the body in pickled chunks, of which the last is empty.
The reply is lines of JSON, so the service unpickles nothing that a parser could have written: the
text in chunks, each a string, and then an object with the other fields or the error.
"""

import faulthandler
import gc
import json
import pickle
import sys
from contextlib import suppress
from typing import Any

from toolcrib.core.errors import ToolError
from toolcrib.documents.content import MAX_CHARS, Selection
from toolcrib.documents.formats import read

MEMORY_BYTES = 1024**3
# The service ends a slow reader itself. This is for a reader that has outlived its service.
LONGEST_SECONDS = 60

_CHUNK_CHARS = 100_000
_ADVICE = "The document is too large or complex to read. Of a workbook, ask for a sheet and range."
_TOO_LARGE = {"error": "TOO_LARGE", "message": _ADVICE}


def serve() -> None:
    with suppress(ValueError, OSError, ImportError):  # macOS and Windows have no such limit.
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    # Parsers build large trees and free nothing meanwhile, so collect between documents only.
    gc.disable()
    with suppress(EOFError, BrokenPipeError):
        while arguments := pickle.load(sys.stdin.buffer):
            faulthandler.dump_traceback_later(LONGEST_SECONDS, exit=True)
            _send(_answer(*arguments))
            faulthandler.cancel_dump_traceback_later()
            gc.collect(0)


def _send(reply: dict[str, Any]) -> None:
    """In chunks, since the service holds its GIL for as long as one line takes to parse."""
    text = reply.pop("text", "")
    chunks = [text[at : at + _CHUNK_CHARS] for at in range(0, len(text), _CHUNK_CHARS)]
    for value in (*chunks, reply):
        line = json.dumps(value, ensure_ascii=False) + "\n"
        sys.stdout.buffer.write(line.encode(errors="replace"))
    sys.stdout.flush()


def _answer(url: str, content_type: str, selection: Selection) -> dict[str, Any]:
    body = b"".join(iter(lambda: pickle.load(sys.stdin.buffer), b""))
    try:
        document = read(url, content_type, body, selection)
    except ToolError as error:
        return {"error": error.code, "message": str(error)}
    except (MemoryError, RecursionError):
        return _TOO_LARGE
    if len(document.text) > MAX_CHARS:
        return _TOO_LARGE
    return {**vars(document), "image": document.image and document.image.as_json()}
