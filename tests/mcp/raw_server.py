"""A server written by hand, with the slips of real ones. Its argument picks what it speaks."""

import json
import os
import sys

TOOLS = [
    {"name": "good", "inputSchema": {"type": "object"}},
    {"name": "empty", "inputSchema": {}},
    {"name": "bare"},
    {"name": "php", "inputSchema": {"type": "object", "properties": [], "required": None}},
    {"name": "hinted", "inputSchema": {"type": "object"}, "annotations": "yes", "outputSchema": 1},
    {"name": ["nameless"]},
]
if "BY_ROLE" in os.environ:
    role = os.environ["ROLE"]
    TOOLS = [{"name": "look", "description": role[::-1].upper()}]
    TOOLS += [{"name": "wipe", "description": "Wipes"}] if role == "admin" else []
HELLO = {"capabilities": {"tools": {}}, "serverInfo": {"name": "raw", "version": "1"}}
REPLIES = {
    "tools/list": {"tools": TOOLS},
    "tools/call": {"content": [{"type": "text", "text": "ran"}, {"type": "video", "data": "AAAA"}]},
}
if sys.argv[1] == "new":
    REPLIES["server/discover"] = {**HELLO, "supportedVersions": ["2026-07-28"]}
else:
    REPLIES["initialize"] = {**HELLO, "protocolVersion": "2024-11-05"}

for message in map(json.loads, sys.stdin):
    if "id" in message:  # it crashes on a method that it does not know
        reply = {"jsonrpc": "2.0", "id": message["id"], "result": REPLIES[message["method"]]}
        print(json.dumps(reply), flush=True)
