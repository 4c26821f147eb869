"""A mounted server's tool, as one of ours."""

from typing import Any

from toolcrib.calls.sizes import off_loop
from toolcrib.core.errors import ToolError
from toolcrib.sources.mcp.content import result_of
from toolcrib.sources.mcp.exchange import ASK_SECONDS, Message
from toolcrib.sources.mcp.server import Server, down
from toolcrib.sources.mounts import tool_names
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.result import Result
from toolcrib.toolkit.schema_tool import SchemaTool
from toolcrib.toolkit.tool import Action


class MountedTool(SchemaTool):
    def __init__(self, name: str, full_name: str, server: Server, listed: Message) -> None:
        self.server = server
        self.listed: Message = server.blank(listed)
        self._own_name = listed["name"]
        hints = listed.get("annotations", {})
        read_only = hints.get("readOnlyHint", False)
        super().__init__(
            name,
            server.settings.describe(self.listed.get("description") or listed.get("title", "")),
            _defaults_optional(self.listed["inputSchema"]),
            self._call,
            full_name,
            # The relay enforces timeout_seconds. The rest is for a person's answers.
            timeout=server.settings.timeout_seconds + ASK_SECONDS,
            read_only=read_only,
            destructive=not read_only and hints.get("destructiveHint", True),
        )

    def validate(self, chosen: Action, arguments: dict[str, Any]) -> Any:
        # Refused this early, the call uses up no idempotency key and asks for no approval.
        if self.server.connection is None:
            raise down(self.server.name)
        return super().validate(chosen, arguments)

    async def _call(self, arguments: dict[str, Any], ctx: Context) -> Result:
        from toolcrib.sources.mcp.relay import request

        params = {"name": self._own_name, "arguments": arguments}
        given = await request(self.server, "tools/call", params, ctx.caller, ctx.client)
        result = await off_loop(lambda: result_of(given, self.server.blank))
        if given.get("isError"):
            raise ToolError("TOOL_FAILED", result.value)
        return result


def _defaults_optional(schema: Message) -> Message:
    """Make the fields with a default optional. Zod lists them as required, though they are not."""
    fields = schema.get("properties", {}).items()
    filled = [name for name, field in fields if isinstance(field, dict) and "default" in field]
    required = [name for name in schema.get("required", ()) if name not in filled]
    return {**schema, "required": required} if "required" in schema else schema


def tools_of(server: Server, tools: list[Message]) -> list[MountedTool]:
    listed = {tool["name"]: tool for tool in tools}
    shown, full = (tool_names(prefix, listed) for prefix in (server.prefix, f"{server.name}__"))
    return [MountedTool(shown[name], full[name], server, tool) for name, tool in listed.items()]
