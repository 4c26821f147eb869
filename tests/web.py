"""Web servers on loopback: sites, and a stand-in for SearXNG that answers in its shape."""

import json
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from tests.loopback import LoopbackServer


class WebServer(LoopbackServer):
    request_queue_size = 64

    def __init__(self, tls=None):
        super().__init__(Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.routes = {}
        self.requests = []
        self.connections = 0
        self.stopped = threading.Event()

    def __exit__(self, *_):
        self.stopped.set()
        super().__exit__()

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def serve(self, path, body=b"", kind="text/html", status=200, **headers):
        """The body is text, bytes, or a function that yields chunks. Returns the URL."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        self.routes[path] = status, {"Content-Type": kind, **headers}, body
        return self.url + path

    def finds(self, *urls, **more):
        """Answer searches as SearXNG does. A result is a URL, or its fields."""
        results = [
            {"title": f"Title {n}", "content": f"Snippet {n}", "engine": "a", "publishedDate": None}
            | (url if isinstance(url, dict) else {"url": url})
            for n, url in enumerate(urls)
        ]
        empty = ["answers", "corrections", "infoboxes", "suggestions", "unresponsive_engines"]
        reply = {"query": "q", "results": results, **{key: [] for key in empty}, **more}
        self.serve("/search", json.dumps(reply), "application/json")

    def endless(self):
        while not self.stopped.is_set():
            yield b"<p>more</p>" * 20_000

    def dripping(self):
        while not self.stopped.wait(0.1):
            yield b"x"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.do_GET(self.rfile.read(int(self.headers["Content-Length"])).decode())

    def do_HEAD(self):
        self.send_error(405)

    def do_GET(self, form=""):
        url = urlsplit(self.path)
        self.params = dict(parse_qsl(url.query or form))
        self.server.requests.append(self)
        status, headers, body = self.server.routes.get(url.path, (404, {}, b""))
        body = body.encode() if isinstance(body, str) else body
        with suppress(OSError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in body() if callable(body) else [body]:
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass


@contextmanager
def closed_port():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def pdf(*pages, title="A report", annotations=(), trailer=""):
    """Each page is a line of text, or drawing operators as bytes. The first has the annotations."""
    kids = " ".join(f"{5 + 2 * n} 0 R" for n in range(len(pages)))
    links = " ".join(f"{5 + 2 * len(pages) + n} 0 R" for n in range(len(annotations)))
    objects = [
        f"<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[{links}]>>>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
        f"<</Title({title})>>",
    ]
    for text in pages:
        is_drawn = isinstance(text, bytes)
        stream = text.decode() if is_drawn else f"BT /F 12 Tf 20 700 Td ({text}) Tj ET"
        objects += [
            "<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>"
            f"/Annots[{links if len(objects) == 4 else ''}]/Contents {len(objects) + 2} 0 R>>",
            f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream",
        ]
    objects += [f"<</Type/Annot/Rect[20 600 200 620]{each}>>" for each in annotations]
    body, table = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    size = len(objects) + 1
    end = f"trailer\n<</Size {size}/Root 1 0 R/Info 4 0 R{trailer}>>\nstartxref\n{len(body)}\n%%EOF"
    return f"{body}xref\n0 {size}\n{table}{end}".encode()
