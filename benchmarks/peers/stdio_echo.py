"""The server behind mcpo, on version 1 of the MCP SDK."""

from mcp.server.fastmcp import FastMCP

server = FastMCP("echo", log_level="WARNING")


@server.tool()
async def echo(message: str) -> str:
    return message


server.run()
