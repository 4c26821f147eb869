"""What a call answers when its tool's own code fails."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from toolcrib.core.errors import RequestError, ToolError
from toolcrib.core.secrets import redact

log = logging.getLogger(__name__)


@contextmanager
def tool_faults(tool: str) -> Iterator[None]:
    """Turn a fault in a tool's own code into the answer of the call that met it."""
    try:
        yield
    except (ToolError, RequestError):
        raise
    except (Exception, SystemExit) as error:
        raise internal_error(tool, error) from None


def internal_error(tool: str, error: BaseException) -> ToolError:
    log.error("%s failed", tool, exc_info=error)
    return ToolError("INTERNAL", redact(f"{type(error).__name__}: {error}"[:2000]))
