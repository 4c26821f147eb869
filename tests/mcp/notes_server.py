"""A server that keeps state, in memory and in files. It is by hand, to start in milliseconds."""

import json
import os
import socket
import sys
import time
from pathlib import Path

notes = []


def add(text, seconds=0):
    time.sleep(seconds)
    notes.append(text)
    with (Path.home() / "notes.jsonl").open("a") as file:
        print(json.dumps(text), file=file)
    return show()


def show():
    saved = Path.home() / "notes.jsonl"
    lines = saved.read_text().splitlines() if saved.exists() else []
    folders = {"home": os.environ["HOME"], "tmp": os.getenv("TMPDIR"), "cwd": str(Path.cwd())}
    return {"run": RUN, "notes": notes, "saved": [json.loads(line) for line in lines], **folders}


def get(url):
    from urllib.request import urlopen

    return urlopen(url, timeout=10).read().decode()


TOOLS = {
    "add": add,
    "show": show,
    "get": get,
    "read": lambda path: Path(path).read_text(),
    "write": lambda path: Path(path).write_text("written"),
    "connect": lambda port: socket.create_connection(("127.0.0.1", port), 5).close(),
    "token": lambda: {"as is": os.getenv("TOKEN"), "reversed": os.getenv("TOKEN", "")[::-1]},
    "crash": lambda: os._exit(1),
}
RUN = os.urandom(8).hex()


def answer(method, params):
    if method == "initialize":
        about = {"name": "notes", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]}
    try:
        text = json.dumps(TOOLS[params["name"]](**params["arguments"]))
    except OSError as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}
    return {"content": [{"type": "text", "text": text}]}


if "needs-token" in sys.argv and "TOKEN" not in os.environ:
    sys.exit("Set TOKEN.")
for path in filter(os.path.isabs, sys.argv[1:]):
    Path(path).stat()
    list(Path(path).iterdir())
for message in map(json.loads, sys.stdin):
    if "id" in message:
        result = answer(message["method"], message.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
