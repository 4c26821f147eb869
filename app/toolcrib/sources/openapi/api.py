"""One mounted API: its document, fetched and kept up to date, and the tools made from it."""

import asyncio
import hashlib
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx

from toolcrib.core.background import in_thread
from toolcrib.core.errors import ToolcribError
from toolcrib.core.files import RECHECK_SECONDS, Watched
from toolcrib.core.home import Home
from toolcrib.core.placeholders import fill_headers
from toolcrib.net.client import http_client
from toolcrib.sources.mount import LIST_WAIT_SECONDS, Mount, tool_names
from toolcrib.sources.openapi.document import DocumentError, OpenApiDocument
from toolcrib.sources.openapi.operations import read_operations, same_origin
from toolcrib.sources.openapi.reply import read_body
from toolcrib.sources.openapi.tool import HEADERS, OperationTool
from toolcrib.sources.settings import ApiSettings

log = logging.getLogger(__name__)

DOCUMENT_BYTES = 64 * 1024 * 1024
FETCH_SECONDS = 20
RETRY_SECONDS = 3
REFRESH_SECONDS = 300
LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=2)


class _Unauthorized(DocumentError):
    pass


class Api(Mount):
    """If the document cannot be read, the tools of an earlier reading stay."""

    settings: ApiSettings
    client: httpx.AsyncClient

    def __init__(
        self, name: str, prefix: str, changed: Callable[[], None], settings: ApiSettings, home: Home
    ) -> None:
        super().__init__(name, prefix, changed)
        self.settings = settings
        self._home = home
        self._tried = asyncio.Event()
        self._digest = b""
        self._task = asyncio.create_task(self._run())

    async def wait_for_check(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(LIST_WAIT_SECONDS):
                await self._tried.wait()

    async def stop(self) -> None:
        self._tried.set()
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _run(self) -> None:
        file = Watched(lambda: [self._path], lambda _: time.monotonic())
        url = self.settings.document_url
        with self._faults():  # such as a proxy variable that httpx cannot read
            async with await http_client(limits=LIMITS) as self.client:
                while True:
                    saved = file.get()
                    with self._faults():
                        await self._load(url)
                    if url:
                        await asyncio.sleep(REFRESH_SECONDS if self.tools else RETRY_SECONDS)
                    while not url and file.get() == saved:
                        await asyncio.sleep(RECHECK_SECONDS)

    async def _load(self, url: str) -> None:
        async with asyncio.timeout(FETCH_SECONDS):
            data = await (self._fetch(url) if url else in_thread(self._read))
        if (digest := hashlib.sha256(data).digest()) != self._digest:
            self.tools, self.left_out = await in_thread(partial(make_tools, self, data))
            self._digest = digest
            self.changed()
        self.fault = None

    @contextmanager
    def _faults(self) -> Iterator[None]:
        """Keep an error as the mount's fault, and log it if it is new."""
        try:
            yield
        except Exception as error:
            said = error.strerror if isinstance(error, OSError) else str(error)
            why = self.settings.without_values(said or type(error).__name__).rstrip(".")
            fault = f"The document at apis.{self.name}.openapi cannot be used. {why}."
            if fault != self.fault:
                expected = isinstance(error, ToolcribError | OSError | httpx.HTTPError)
                log.error("%s", fault, exc_info=not expected)
            self.fault = fault
        self._tried.set()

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

    async def _fetch(self, url: str) -> bytes:
        """The API's headers go to the document's server only if that is the API's own."""
        base, credentials = self.settings.base_url, fill_headers(self.settings.headers, None)
        try:
            return await self._get(url, credentials if base and same_origin(base, url) else {})
        except _Unauthorized:
            if base or not credentials:
                raise
        return await self._get(url, credentials)

    async def _get(self, url: str, credentials: dict[str, str]) -> bytes:
        headers, follow = HEADERS | credentials, not credentials
        async with self.client.stream("GET", url, headers=headers, follow_redirects=follow) as got:
            if not got.is_success:
                why = f"Its server answered HTTP {got.status_code}"
                raise (_Unauthorized if got.status_code == 401 else DocumentError)(why)
            return await read_body(got, DOCUMENT_BYTES)


def make_tools(api: Api, data: bytes) -> tuple[list[OperationTool], list[str]]:
    """A document's tools, and why any operation is left out."""
    operations, left_out = read_operations(OpenApiDocument(data), api.settings)
    if not operations:
        raise DocumentError(left_out[0] if left_out else "It has no operation")
    names, tools = tool_names(api.prefix, (each.id for each in operations)), []
    for each in operations:
        try:
            tools.append(OperationTool(names[each.id], api, each, operations))
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            left_out.append(f"{each.method} {each.path}: Its schema cannot be read.")
    return tools, left_out
