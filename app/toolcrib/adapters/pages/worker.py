"""The process that reads pages: pickled arguments in, a line of JSON out, until stdin closes."""

import json
import pickle
import resource
import signal
import sys
from contextlib import suppress

from toolcrib.adapters.pages.formats import read
from toolcrib.core.errors import ToolError

MEMORY_BYTES = 1024**3
# The service ends a slow reader itself. This is for a reader that has outlived its service.
LONGEST_SECONDS = 60


def serve() -> None:
    with suppress(ValueError, OSError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    with suppress(EOFError, BrokenPipeError):
        while arguments := pickle.load(sys.stdin.buffer):
            signal.alarm(LONGEST_SECONDS)
            print(json.dumps(_answer(*arguments)), flush=True)
            signal.alarm(0)


def _answer(url: str, content_type: str, body: bytes) -> dict[str, str]:
    try:
        title, text = read(url, content_type, body)
    except ToolError as error:
        return {"error": error.code, "message": str(error)}
    return {"title": title, "text": text}
