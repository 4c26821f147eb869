"""The OpenAI Agents SDK, over MCP."""

import asyncio
import os
import sys

from agents import Agent, Runner
from agents.mcp import MCPServerStreamableHttp

URL = os.getenv("TOOLCRIB_URL", "http://127.0.0.1:8000") + "/profiles/assistant"
AUTH = {"Authorization": f"Bearer {os.environ['TOOLCRIB_KEY']}"}
MODEL = os.getenv("MODEL", "gpt-5.5")


async def main():
    # By default the SDK gives up on a call after 5 seconds.
    params = {"url": f"{URL}/mcp", "headers": AUTH, "timeout": 660, "sse_read_timeout": 660}
    async with MCPServerStreamableHttp(params, client_session_timeout_seconds=660) as crib:
        agent = Agent(name="Assistant", model=MODEL, mcp_servers=[crib])
        print((await Runner.run(agent, sys.argv[1])).final_output)


asyncio.run(main())
