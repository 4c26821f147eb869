"""Toolcrib gives LLM agents their tools. These are the names that a tool's author needs."""

from toolcrib.core.errors import ToolError
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import Args, Tool, action

__all__ = ["Args", "Context", "Tool", "ToolError", "action"]
