"""The API that examples/support/config/shop.openapi.yaml describes. It takes customers' tokens."""

import json
from http.server import BaseHTTPRequestHandler

from tests.loopback import LoopbackServer


class Shop(LoopbackServer):
    """`whose(token)` names the token's customer, or is None. Ann's orders are ann-1 and ann-2."""

    request_queue_size = 128

    def __init__(self, whose):
        super().__init__(_Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.whose, self.tokens, self.expired, self.changes = whose, [], set(), []

    def answer(self, token, path, body):
        self.tokens.append(token)
        if token in self.expired or not (customer := self.whose(token)):
            return 401, {}
        orders = [f"{customer}-1", f"{customer}-2"]
        if path == "/account":
            return 200, {"name": customer, "email": f"{customer}@example.org", "orders": orders}
        *_, order, change = path.split("/")
        if order not in orders:
            return 404, {}
        self.changes.append((order, body.get("amount", change)))
        return 200, {"order": order, "done": change}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        status, reply = self.server.answer(token, self.path, body)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
