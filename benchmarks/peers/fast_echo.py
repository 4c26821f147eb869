"""FastMCP at its quickest: stateless, with JSON replies."""

import sys

from fastmcp import FastMCP

server = FastMCP("echo")


@server.tool
async def echo(message: str) -> str:
    return message


quiet = {"show_banner": False, "log_level": "warning"}
server.run(
    "http",
    host="127.0.0.1",
    port=int(sys.argv[1]),
    stateless_http=True,
    json_response=True,
    **quiet,
)
