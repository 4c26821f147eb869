"""How many operations of real OpenAPI documents mount, and reach a server on loopback.

    python -m benchmarks.openapi DOCUMENT... [--peer PYTHON_WITH_FASTMCP]

Each tool is called once with its example. The published figures are for these, on GitHub:
octokit/openapi at 5859285, stripe/openapi at 63a6746, box/box-openapi at c9a878a, Asana/openapi
at fc9f8dc and discord/discord-api-spec at 74fda0f.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from benchmarks.scratch import scratch_site
from tests.sources.openapi.server import Recorder
from toolcrib.sources.openapi.document import OpenApiDocument
from toolcrib.sources.openapi.operations import METHODS

PEER = """
import asyncio, json, sys, yaml, httpx2, fastmcp
text = open(sys.argv[1], encoding="utf-8").read()
spec = json.loads(text) if text.startswith("{") else yaml.load(text, yaml.CSafeLoader)
spec = json.loads(json.dumps(spec, default=str))  # YAML reads a status as a number
server = fastmcp.FastMCP.from_openapi(spec, httpx2.AsyncClient(base_url=sys.argv[2]))
print(len(asyncio.run(server.list_tools())))
"""


def by_peer(python, path, url):
    env = {"FASTMCP_CHECK_FOR_UPDATES": "off", "OTEL_SDK_DISABLED": "true"}
    done = subprocess.run([python, "-c", PEER, path, url], env=env, capture_output=True, text=True)
    if done.returncode:
        print(path.name, done.stderr[-500:], file=sys.stderr)
    return done.stdout.strip() or "fails"


def reached(site, agent, server):
    """The tools whose example, the least that its schema takes, arrives at the server."""
    before = len(server.seen)
    for path, item in site.get(f"/profiles/{agent.id}/openapi.json")["paths"].items():
        example = item["post"]["requestBody"]["content"]["application/json"]["example"]
        body = json.dumps(example).replace('"example"', '"1"')  # many ids have to be digits
        if not (reply := agent.post(path.removeprefix("/tools/"), body).json())["ok"]:
            print(path, json.dumps(reply["result"])[:200], file=sys.stderr)
    return len(server.seen) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("documents", nargs="+", type=Path)
    parser.add_argument("--peer", help="a Python that has fastmcp and pyyaml")
    args = parser.parse_args()
    print("| Document | Operations | FastMCP | Mounted | Example arrives |")
    with Recorder() as server, scratch_site(postgres=False) as site:
        agent = site.start().agent(allowed_tools=["api__*"])
        for path in args.documents:
            items = OpenApiDocument(path.read_bytes()).root["paths"].values()
            total = sum(method in item for item in items for method in METHODS)
            site.write(path.name, path.read_bytes())
            site.write_settings({"apis": {"api": {"openapi": path.name, "base_url": server.url}}})
            peer = by_peer(args.peer, path, server.url) if args.peer else ""
            counts = len(agent.tools()), reached(site, agent, server)
            print("|", *(f"{cell} |" for cell in (path.name, total, peer, *counts)), flush=True)


if __name__ == "__main__":
    main()
