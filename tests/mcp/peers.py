"""The official client, and the npm programs of tests/package.json."""

import asyncio
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

import httpx
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.harness import ROOT, TOOLCRIB, eventually, need

MODULES = (ROOT / "tests/node_modules").resolve()
RAW = str(ROOT / "tests/mcp/raw_server.py")
SHOP = [sys.executable, str(ROOT / "tests/mcp/shop_server.py")]


def npm_program(name):
    script = MODULES / "@modelcontextprotocol" / name / "dist/index.js"
    need(script.exists(), f"{name}: npm install --prefix tests --no-package-lock")
    return [str(MODULES / ".bin/node"), str(script)]


@asynccontextmanager
async def over_http(agent, mode="auto", headers=None, **options):
    headers = {"Authorization": f"Bearer {agent.site.key}", **agent.headers, **(headers or {})}
    url = f"{agent.site.url}/profiles/{agent.id}/mcp"
    async with (
        httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode, **options) as client,
    ):
        yield client


def over_stdio(agent, mode="auto", *flags, **options):
    args = [*TOOLCRIB[1:], "mcp", agent.id, "--home", str(agent.site.home.root), *flags]
    command = StdioServerParameters(command=TOOLCRIB[0], args=args, env=agent.site.env)
    return Client(command, mode=mode, **options)


def talk(connection, conversation):
    async def run():
        async with connection as client:
            return await conversation(client)

    return asyncio.run(run())


def post(agent, method, params=None, headers=None, **options):
    """One JSON-RPC request, as the HTTP response."""
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
    path = f"/profiles/{agent.id}/mcp"
    headers = [*agent.headers.items(), *httpx.Headers(headers).multi_items()]
    return agent.site.http.post(path, json=message, headers=headers, **options)


def modern(agent, method, params, capabilities=None):
    """One request of 2026-07-28, as its JSON-RPC reply. Each goes on a new connection."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": capabilities or {},
    }
    headers = {"Mcp-Protocol-Version": "2026-07-28", "Mcp-Method": method, "Connection": "close"}
    headers["Mcp-Name"] = params.get("name") or params["taskId"]
    return post(agent, method, {**params, "_meta": meta}, headers).json()


@contextmanager
def shop_on(port):
    """The server of shop_server.py, over HTTP."""
    with subprocess.Popen([*SHOP, str(port)]) as process:
        try:
            eventually(lambda: is_open(port), 120)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def hints(agent):
    """Whether each tool is read-only, and whether it is destructive."""
    tools = post(agent, "tools/list").json()["result"]["tools"]
    marks = {tool["name"]: tool["annotations"] for tool in tools}
    return {name: (mark["readOnlyHint"], mark["destructiveHint"]) for name, mark in marks.items()}


def notes(*args, **entry):
    """An entry of `mcp_servers` for notes_server.py."""
    script = [str(ROOT / "tests/mcp/notes_server.py"), *map(str, args)]
    python = {"command": sys.executable, "args": script, "protocol": "legacy"}
    return python | entry
