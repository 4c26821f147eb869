"""Toolcrib gives LLM agents their tools. These names are for tools' authors and host apps."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolcrib.app import create_app
    from toolcrib.core.caller import Caller
    from toolcrib.core.errors import ToolError
    from toolcrib.toolkit.context import Context
    from toolcrib.toolkit.result import File
    from toolcrib.toolkit.tool import Args, Tool, action

__all__ = ["Args", "Caller", "Context", "File", "Tool", "ToolError", "action", "create_app"]

_MODULES = {
    "create_app": "app",
    "Caller": "core.caller",
    "ToolError": "core.errors",
    "Context": "toolkit.context",
    "File": "toolkit.result",
    **dict.fromkeys(["Args", "Tool", "action"], "toolkit.tool"),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    # Imported at first use: commands and child processes start much sooner without them.
    if name in _MODULES:
        return getattr(import_module(f"toolcrib.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
