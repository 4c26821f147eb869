"""A webhook's receiver on loopback."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

from tests.loopback import LoopbackServer


class Webhook(LoopbackServer):
    """Answers with each of `statuses` in turn, then with 200. While `gate` is clear, it waits."""

    request_queue_size = 64
    SECRET = "B0123-s3cr3t"

    def __init__(self):
        super().__init__(Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.SECRET}"
        self.posts = []
        self.raw = []
        """The headers and bytes of each post."""
        self.statuses = []
        self.retry_after = "0"
        self.gate = threading.Event()
        self.gate.set()

    def __exit__(self, *_):
        self.gate.set()
        super().__exit__()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.raw.append((self.headers, body))
        is_json = self.headers["Content-Type"] == "application/json"
        self.server.posts.append(json.loads(body) if is_json else body.decode())
        self.server.gate.wait()
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Retry-After", self.server.retry_after)
            self.end_headers()

    def log_message(self, *_):
        pass
