"""The official client, and the npm programs of tests/package.json."""

import asyncio
from contextlib import asynccontextmanager

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.harness import ROOT, TOOLCRIB, need

MODULES = ROOT / "tests/node_modules"


def npm_program(name):
    script = MODULES / "@modelcontextprotocol" / name / "dist/index.js"
    need(script.exists(), f"{name}: npm install --prefix tests --no-package-lock")
    return [str(MODULES / ".bin/node"), str(script)]


@asynccontextmanager
async def over_http(agent, mode="auto", headers=None):
    headers = {"Authorization": f"Bearer {agent.site.key}", **(headers or {})}
    url = f"{agent.site.url}/profiles/{agent.id}/mcp"
    async with (
        httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        yield client


def over_stdio(agent, mode="auto"):
    args = [*TOOLCRIB[1:], "mcp", agent.id, "--home", str(agent.site.home.root)]
    command = StdioServerParameters(command=TOOLCRIB[0], args=args, env=agent.site.env)
    return Client(command, mode=mode)


def talk(connection, conversation):
    async def run():
        async with connection as client:
            return await conversation(client)

    return asyncio.run(run())


def post(agent, method, params=None, headers=None, **options):
    """One JSON-RPC request, as the HTTP response."""
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
    path = f"/profiles/{agent.id}/mcp"
    return agent.site.http.post(path, json=message, headers=headers, **options)


def hints(agent):
    """Whether each tool is read-only, and whether it is destructive."""
    tools = post(agent, "tools/list").json()["result"]["tools"]
    marks = {tool["name"]: tool["annotations"] for tool in tools}
    return {name: (mark["readOnlyHint"], mark["destructiveHint"]) for name, mark in marks.items()}
