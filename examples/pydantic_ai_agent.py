"""Pydantic AI, over MCP."""

import os
import sys

from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset

URL = os.getenv("TOOLCRIB_URL", "http://127.0.0.1:8000") + "/profiles/assistant"
AUTH = {"Authorization": f"Bearer {os.environ['TOOLCRIB_KEY']}"}
MODEL = os.getenv("MODEL", "openai:gpt-5.5")

# By default, two failed calls in a row end the run. "failed" lets the model read them and go on.
crib = MCPToolset(f"{URL}/mcp", headers=AUTH, tool_error_behavior="failed", read_timeout=660)
print(Agent(MODEL, toolsets=[crib]).run_sync(sys.argv[1]).output)
