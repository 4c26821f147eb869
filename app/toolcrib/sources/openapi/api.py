"""One mounted API: its document, fetched and kept up to date, and the tools made from it."""

import asyncio
import hashlib
import logging
import os
import time
from collections.abc import Callable
from functools import partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path

import httpx

from toolcrib.core.background import in_thread
from toolcrib.core.errors import ToolcribError
from toolcrib.core.files import RECHECK_SECONDS, Watched
from toolcrib.core.home import Home
from toolcrib.core.placeholders import fill_headers
from toolcrib.sources.mounts import prefix_of, tool_names
from toolcrib.sources.openapi.document import Document, DocumentError
from toolcrib.sources.openapi.operations import read_operations
from toolcrib.sources.openapi.reply import read_body
from toolcrib.sources.openapi.settings import ApiSettings, web_address
from toolcrib.sources.openapi.tool import HEADERS, OperationTool

log = logging.getLogger(__name__)

DOCUMENT_BYTES = 64 * 1024 * 1024
FETCH_SECONDS = 20
RETRY_SECONDS = 3
REFRESH_SECONDS = 300


class _Unauthorized(DocumentError):
    pass


class Api:
    def __init__(
        self, name: str, settings: ApiSettings, home: Home, changed: Callable[[], None]
    ) -> None:
        self.name = name
        self.settings = settings
        self.tools: list[OperationTool] = []
        self.left_out: list[str] = []
        self.fault: str | None = None
        """Why the document was not read. The tools of an earlier reading stay."""
        self.tried = asyncio.Event()
        self._home = home
        self._changed = changed
        self._digest = b""
        self._client: httpx.AsyncClient | None = None
        self._task = asyncio.create_task(self._run())

    async def stop(self) -> None:
        self.tried.set()
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _run(self) -> None:
        url = web_address(self.settings.openapi)
        file = Watched(lambda: [self._path], lambda _: time.monotonic())
        try:
            while True:
                saved = file.get()
                await self._load(url)
                self.tried.set()
                if url:
                    await asyncio.sleep(REFRESH_SECONDS if self.tools else RETRY_SECONDS)
                while not url and file.get() == saved:
                    await asyncio.sleep(RECHECK_SECONDS)
        finally:
            if self._client:
                await self._client.aclose()

    async def _load(self, url: httpx.URL | None) -> None:
        try:
            client = self._client = self._client or await in_thread(_new_client)
            async with asyncio.timeout(FETCH_SECONDS):
                data = await (self._fetch(client, url) if url else in_thread(self._read))
            if (digest := hashlib.sha256(data).digest()) != self._digest:
                make = partial(make_tools, self.name, data, self.settings, client)
                self.tools, self.left_out = await in_thread(make)
                self._digest = digest
                self._changed()
            self.fault = None
        except Exception as error:
            said = error.strerror if isinstance(error, OSError) else str(error)
            why = self.settings.without_values(said or type(error).__name__).rstrip(".")
            fault = f"The document at apis.{self.name}.openapi cannot be used. {why}."
            if fault != self.fault:
                expected = isinstance(error, ToolcribError | OSError | httpx.HTTPError)
                log.error("%s", fault, exc_info=not expected)
            self.fault = fault

    @property
    def _path(self) -> Path:
        return Path(os.path.normpath(self._home.root / self.settings.openapi))

    def _read(self) -> bytes:
        # Whoever writes the document can name the server that gets the credentials.
        in_workspace = self._path.resolve().is_relative_to(self._home.workspaces.resolve())
        if in_workspace or not self._path.is_relative_to(self._home.root):
            raise DocumentError("Put the file in the home, outside workspaces/")
        if self._path.stat().st_size > DOCUMENT_BYTES:
            raise DocumentError(f"It is over {DOCUMENT_BYTES >> 20} MB")
        return self._path.read_bytes()

    async def _fetch(self, client: httpx.AsyncClient, url: httpx.URL) -> bytes:
        """The API's headers go only to its own origin, or to a document that will name it."""
        base = web_address(self.settings.base_url)
        is_own = base is not None and (base.scheme, base.netloc) == (url.scheme, url.netloc)
        credentials = fill_headers(self.settings.headers, None)
        try:
            return await _get(client, url, credentials if is_own else {})
        except _Unauthorized:
            if base or not credentials:
                raise
        return await _get(client, url, credentials)


def make_tools(
    name: str, data: bytes, settings: ApiSettings, client: httpx.AsyncClient
) -> tuple[list[OperationTool], list[str]]:
    """A document's tools, and why any operation is left out."""
    operations, left_out = read_operations(Document(data), settings)
    if not operations:
        raise DocumentError(left_out[0] if left_out else "It has no operation")
    ids = [each.id for each in operations]
    shown, full = tool_names(prefix_of(name, settings), ids), tool_names(f"{name}__", ids)
    tools = []
    for each in operations:
        try:
            names = shown[each.id], full[each.id]
            tools.append(OperationTool(names, each, operations, settings, client))
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            left_out.append(f"{each.method} {each.path}: Its schema cannot be read.")
    return tools, left_out


def _new_client() -> httpx.AsyncClient:
    """One client serves every user, so it keeps no cookie. The call's own deadline ends a wait."""
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=2)
    return httpx.AsyncClient(cookies=no_cookies, limits=limits, timeout=None)


async def _get(client: httpx.AsyncClient, url: httpx.URL, credentials: dict[str, str]) -> bytes:
    headers = {**HEADERS, **credentials}
    async with client.stream("GET", url, headers=headers, follow_redirects=not credentials) as got:
        if not got.is_success:
            why = f"Its server answered HTTP {got.status_code}"
            raise (_Unauthorized if got.status_code == 401 else DocumentError)(why)
        return await read_body(got, DOCUMENT_BYTES)
