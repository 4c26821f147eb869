"""What every request passes first: the sub-path, Host and Origin, CORS, and the body's limits."""

import ipaddress
import re
from contextlib import suppress

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from toolcrib.api.access import header
from toolcrib.api.bodies import Body, Room
from toolcrib.api.replies import failure
from toolcrib.core.errors import ConfigError, RequestError, Unavailable
from toolcrib.core.settings import Cors
from toolcrib.service import Service

_NOT_STARTED = (
    "Toolcrib has not started. An application that mounts it must enter "
    "app.router.lifespan_context(app) in its own lifespan."
)


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


class Gate:
    def __init__(self, app: ASGIApp, service: Service, root_path: str) -> None:
        self._app = app
        self._service = service
        self._room = Room(service.pipeline.deadlines)
        self._root = f"/{root_path.strip('/')}".rstrip("/")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if self._root:
            # Some proxies take the prefix off, and some leave it on.
            scope["root_path"] = self._root
            if not f"{scope['path']}/".startswith(f"{self._root}/"):
                scope["path"] = self._root + scope["path"]
        app = self._app
        origins = self._origins() if header(scope, b"origin") else []
        if origins:
            exposed = ["ETag", "Retry-After", "WWW-Authenticate"]
            app = CORSMiddleware(app, origins, ["*"], ["*"], expose_headers=exposed)
        if self._service.no_auth and not _is_local(scope, origins):
            message = "With --no-auth, only this machine's own pages may call. Use a key."
            app = failure(RequestError(403, "FORBIDDEN", message))
        if not self._service.is_running:
            app = failure(Unavailable(_NOT_STARTED))
        body = Body(scope, receive, self._room)
        try:
            await app(scope, body.receive, send)
        finally:
            body.release()

    def _origins(self) -> list[str]:
        with suppress(ConfigError):
            return self._service.settings.section(Cors, "cors").origins
        return []


def _is_local(scope: Scope, origins: list[str]) -> bool:
    """Any web page can call a loopback port, directly or under a name that it has rebound."""
    host, origin = header(scope, b"host") or "", header(scope, b"origin")
    return is_loopback(re.sub(r":\d+$", "", host)) and origin in (None, f"http://{host}", *origins)
