"""The process that reads pages: pickled arguments in, a line of JSON out, until stdin closes."""

import faulthandler
import pickle
import sys
from contextlib import suppress

from toolcrib.core.errors import ToolError
from toolcrib.core.jsontext import dumps
from toolcrib.documents.formats import read

MEMORY_BYTES = 1024**3
# A small page can unfold: a long base URL is part of every link.
MAX_CHARS = 25_000_000
# The service ends a slow reader itself. This is for a reader that has outlived its service.
LONGEST_SECONDS = 60

_TOO_LARGE = {"error": "TOO_LARGE", "message": "The document is too large or complex to read."}


def serve() -> None:
    with suppress(ValueError, OSError, ImportError):  # macOS and Windows have no such limit.
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    with suppress(EOFError, BrokenPipeError):
        while arguments := pickle.load(sys.stdin.buffer):
            faulthandler.dump_traceback_later(LONGEST_SECONDS, exit=True)
            sys.stdout.buffer.write(dumps(_answer(*arguments)).encode() + b"\n")
            sys.stdout.flush()
            faulthandler.cancel_dump_traceback_later()


def _answer(url: str, content_type: str, body: bytes) -> dict[str, str]:
    try:
        title, text = read(url, content_type, body)
    except ToolError as error:
        return {"error": error.code, "message": str(error)}
    except MemoryError:
        return _TOO_LARGE
    return _TOO_LARGE if len(text) > MAX_CHARS else {"title": title, "text": text}
