"""An HTTP server on loopback that records each request, and OpenAPI documents in few words."""

import json
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

from tests.loopback import LoopbackServer
from toolcrib.sources.mount import Mount
from toolcrib.sources.settings import ApiSettings


class Seen(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes


class Recorder(LoopbackServer):
    """`replies` maps a path to (status, headers, body), or to a function that gives that."""

    def __init__(self):
        super().__init__(Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen = []
        self.replies = {}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.seen.append(seen := Seen(self.command, self.path, headers, body))
        reply = self.server.replies.get(self.path.partition("?")[0], (200, {}, {"fine": True}))
        if (reply := reply(seen) if callable(reply) else reply) is None:
            return  # hang up
        status, headers, body = reply
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command != "HEAD" else b"")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = answer

    def log_message(self, *_):
        pass


TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def idle_api(**settings):
    """Enough of a mounted API to make tools of, and to check their arguments."""
    return Mount("shop", "", ApiSettings(**{"openapi": "shop.json", **settings}), None)


def document(paths, version="3.1.0", **more):
    return {"openapi": version, "info": {"title": "Shop", "version": "1"}, "paths": paths, **more}


def operation(id, *parameters, body=None, media="application/json", **more):
    sent = {"requestBody": {"required": True, "content": {media: {"schema": body}}}} if body else {}
    return {"operationId": id, "parameters": list(parameters), **sent, **more}


def parameter(name, place="query", schema=TEXT, **more):
    return {"name": name, "in": place, "schema": schema, **more}


def fields(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}
