"""An API that takes each user's own token, and says whose it got."""

import json
from http.server import BaseHTTPRequestHandler

from tests.loopback import LoopbackServer

REPLIES = {"responses": {"200": {"description": "Fine."}}}
DOCUMENT = {
    "openapi": "3.0.0",
    "info": {"title": "Me", "version": "1"},
    "paths": {
        "/me": {"get": {"operationId": "me", **REPLIES}, "post": {"operationId": "act", **REPLIES}}
    },
}


class Upstream(LoopbackServer):
    """`whose(token)` names the token's user, or is None for a 401. Replies echo the token."""

    request_queue_size = 128

    def __init__(self, whose):
        super().__init__(_Handler)
        self.whose, self.tokens, self.refused = whose, [], set()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def mount(self, **entry):
        return {"openapi": f"{self.url}/openapi.json", "base_url": self.url, **entry}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, reply = 200, DOCUMENT
        if self.path == "/me":
            token = self.headers.get("Authorization", "").removeprefix("Bearer ")
            self.server.tokens.append(token)
            user = None if token in self.server.refused else self.server.whose(token)
            status, reply = 200 if user else 401, {"user": user, "echo": f"I got {token}"}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
