"""What every request passes first: the sub-path, Host and Origin, CORS, and the body's limits."""

import ipaddress
import re
from contextlib import suppress

from fastapi import Request
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolcrib.api.access import header
from toolcrib.api.replies import failure
from toolcrib.core.errors import ConfigError, RequestError, Unavailable
from toolcrib.core.limits import REQUEST_BYTES
from toolcrib.core.settings import Cors
from toolcrib.service import Service

STALL_SECONDS = 30
_NOT_STARTED = (
    "Toolcrib has not started. An application that mounts it must enter "
    "app.router.lifespan_context(app) in its own lifespan."
)
_STREAMS = "toolcrib.streams"


def allow_any_size(request: Request) -> None:
    """Lift the limit on this request's body. Call it before reading, in a route that streams."""
    request.scope[_STREAMS] = True


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


class Gate:
    def __init__(self, app: ASGIApp, service: Service, root_path: str) -> None:
        self._app = app
        self._service = service
        self._root = f"/{root_path.strip('/')}".rstrip("/")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            if self._root:
                # Some proxies take the prefix off, and some leave it on.
                scope["root_path"] = self._root
                if not f"{scope['path']}/".startswith(f"{self._root}/"):
                    scope["path"] = self._root + scope["path"]
            origins = self._origins() if header(scope, b"origin") else []
            if origins:
                exposed = ["ETag", "Retry-After", "WWW-Authenticate"]
                app = CORSMiddleware(app, origins, ["*"], ["*"], expose_headers=exposed)
            if self._service.no_auth and not _is_local(scope, origins):
                message = "With --no-auth, only this machine's own pages may call. Use a key."
                app = failure(RequestError(403, "FORBIDDEN", message))
            if not self._service.is_running:
                app = failure(Unavailable(_NOT_STARTED))
            receive = self._limited(scope, receive)
        await app(scope, receive, send)

    def _origins(self) -> list[str]:
        with suppress(ConfigError):
            return self._service.settings.section(Cors, "cors").origins
        return []

    def _limited(self, scope: Scope, receive: Receive) -> Receive:
        deadlines = self._service.pipeline.deadlines
        declared, size, more = int(header(scope, b"content-length") or 0), 0, True

        async def limited() -> Message:
            nonlocal size, more
            if not more:
                return await receive()  # a long poll, listening for its client to hang up
            streams = _STREAMS in scope
            if streams or declared <= REQUEST_BYTES:
                try:
                    with deadlines.after(STALL_SECONDS):
                        message = await receive()
                except TimeoutError:
                    if deadlines.stopping:
                        raise Unavailable("The service is stopping.") from None
                    raise RequestError(408, "TIMEOUT", "The body stopped coming.") from None
                size, more = size + len(message.get("body", b"")), message.get("more_body", False)
                if streams or size <= REQUEST_BYTES:
                    return message
            raise RequestError(413, "TOO_LARGE", "A request may hold 10 MB. Send it in parts.")

        return limited


def _is_local(scope: Scope, origins: list[str]) -> bool:
    """Any web page can call a loopback port, directly or under a name that it has rebound."""
    host, origin = header(scope, b"host") or "", header(scope, b"origin")
    return is_loopback(re.sub(r":\d+$", "", host)) and origin in (None, f"http://{host}", *origins)
