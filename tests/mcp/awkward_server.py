"""An MCP server that misbehaves on request."""

import os
import sys

import anyio
from mcp import MCPError, stdio_server, types
from mcp.server import Server

NAMES = ["pid", "crash", "refuse", "fail", "data", "many", "grow", "a.b", "a/b", "long" * 20]


async def list_tools(ctx, params):
    """Three a page."""
    at = int(params.cursor or 0)
    tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in NAMES[at : at + 3]]
    return types.ListToolsResult(tools=tools, next_cursor=str(at + 3) if NAMES[at + 3 :] else None)


async def call_tool(ctx, params):
    text = params.name
    match params.name:
        case "pid":
            text = str(os.getpid())
        case "crash":
            print(f"giving up on {os.environ['API_TOKEN']}", file=sys.stderr, flush=True)
            os._exit(1)
        case "refuse":
            raise MCPError(types.INTERNAL_ERROR, f"{os.environ['API_TOKEN']} has expired")
        case "data":
            return types.CallToolResult(content=[], structured_content={"rows": [1, 2]})
        case "many":
            blocks = [types.TextContent(type="text", text=str(n)) for n in range(1200)]
            data = {"ones": [1] * params.arguments["values"]}
            return types.CallToolResult(content=blocks, structured_content=data)
        case "grow":
            NAMES.append("grown")
            await ctx.session.send_tool_list_changed()
    content = [types.TextContent(type="text", text=text)]
    return types.CallToolResult(content=content, is_error=params.name == "fail")


async def main():
    server = Server("awkward", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


anyio.run(main)
