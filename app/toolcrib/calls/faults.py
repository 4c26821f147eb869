"""What a call answers when its tool's own code fails."""

import logging
from contextlib import AbstractContextManager

from toolcrib.core.errors import RequestError, ToolError
from toolcrib.core.secrets import redact

log = logging.getLogger(__name__)


class tool_faults(AbstractContextManager[object]):
    """Turn a fault in a tool's own code into the answer of the call that met it.

    A class, as each call enters it twice, and `contextmanager` takes four times as long.
    """

    def __init__(self, tool: str) -> None:
        self._tool = tool

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or isinstance(error, ToolError | RequestError):
            return
        if isinstance(error, Exception | SystemExit):
            raise internal_error(self._tool, error) from None


def internal_error(tool: str, error: BaseException) -> ToolError:
    log.error("%s failed", tool, exc_info=error)
    return ToolError("INTERNAL", redact(f"{type(error).__name__}: {error}"[:2000]))
