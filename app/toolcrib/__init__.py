"""Toolcrib gives LLM agents their tools. These names are for tools' authors and host apps."""

from typing import TYPE_CHECKING, Any

from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolError
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.result import File
from toolcrib.toolkit.tool import Args, Tool, action

if TYPE_CHECKING:
    from toolcrib.app import create_app

__all__ = ["Args", "Caller", "Context", "File", "Tool", "ToolError", "action", "create_app"]


def __getattr__(name: str) -> Any:
    # Imported at first use, since commands and child processes need no web stack.
    if name == "create_app":
        from toolcrib.app import create_app

        return create_app
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
