"""LangChain, over MCP."""

import asyncio
import os
import sys

from fastmcp import Client
from langchain.agents import create_agent
from langchain.mcp import MCPAdapter

URL = os.getenv("TOOLCRIB_URL", "http://127.0.0.1:8000") + "/profiles/assistant"
MODEL = os.getenv("MODEL", "openai:gpt-5.5")


async def main():
    async with MCPAdapter(Client(f"{URL}/mcp", auth=os.environ["TOOLCRIB_KEY"])) as crib:
        agent = create_agent(MODEL, await crib.list_tools())
        state = await agent.ainvoke({"messages": [{"role": "user", "content": sys.argv[1]}]})
        print(state["messages"][-1].text)


asyncio.run(main())
