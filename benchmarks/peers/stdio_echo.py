"""The server behind mcpo, on version 1 of the MCP SDK."""

import sys

from mcp.server.fastmcp import FastMCP

server = FastMCP("echo", log_level=sys.argv[1] if sys.argv[1:] else "INFO")


@server.tool()
async def echo(message: str) -> str:
    return message


server.run()
