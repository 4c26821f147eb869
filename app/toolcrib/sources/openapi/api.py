"""One mounted API: its document, kept up to date, and a tool for each operation."""

import asyncio
import hashlib
import logging
import mimetypes
import os
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from email.message import EmailMessage
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import httpx
from opentelemetry import propagate

from toolcrib.calls.sizes import off_loop
from toolcrib.core import jsontext
from toolcrib.core.background import in_thread
from toolcrib.core.errors import ToolcribError, ToolError
from toolcrib.core.files import RECHECK_SECONDS, Watched, decode
from toolcrib.core.limits import fit
from toolcrib.core.placeholders import fill_for_mount
from toolcrib.core.profile import Profile
from toolcrib.net.client import http_client
from toolcrib.net.fetch import read_body
from toolcrib.sources.credentials import Access
from toolcrib.sources.mount import (
    LIST_WAIT_SECONDS,
    Mount,
    MountedTool,
    scaled,
    tool_names,
    wait_for,
)
from toolcrib.sources.openapi.document import DocumentError, OpenApiDocument
from toolcrib.sources.openapi.operations import (
    VARIABLE,
    Operation,
    is_json,
    read_operations,
    same_origin,
)
from toolcrib.sources.openapi.request import build_request, path_of
from toolcrib.sources.settings import ApiSettings
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import invalid
from toolcrib.toolkit.result import File
from toolcrib.toolkit.schema import Schema
from toolcrib.toolkit.tool import Action

if TYPE_CHECKING:
    from toolcrib.sources.mounts import Mounts

log = logging.getLogger(__name__)

DOCUMENT_BYTES = 64 * 1024 * 1024
FETCH_SECONDS = 20
RETRY_SECONDS = 3
REFRESH_SECONDS = 300
LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=2)
REPLY_BYTES = 20 * 1024 * 1024
HEADERS = {
    "User-Agent": "Toolcrib",
    "Accept": "application/json, */*;q=0.8",
    "Accept-Encoding": "gzip",
}
ERROR_CHARS = 4000

_CODES = {
    **dict.fromkeys((400, 413, 415, 422), "INVALID_ARGUMENTS"),
    **dict.fromkeys((401, 403), "PERMISSION_DENIED"),
    **dict.fromkeys((404, 410), "NOT_FOUND"),
    **dict.fromkeys((409, 412), "CONFLICT"),
}
_TELLING = re.compile(
    r"^link$|^content-range$|(location|entityid)$|\b(total|next|cursor|continuation|pages?)\b"
)
_NOISE = re.compile(r"cookie|auth|rate-?limit|request-id|^content-(type|length|location)$|^cache-")
"""Credentials, and what documents declare on every reply although it says nothing of the call."""
_TEXT_ENDINGS = ("/xml", "+xml", "yaml", "ndjson", "/javascript", "x-www-form-urlencoded")


class Api(Mount):
    """If the document cannot be read, the tools of an earlier reading stay."""

    settings: ApiSettings
    client: httpx.AsyncClient

    def __init__(self, name: str, prefix: str, settings: ApiSettings, mounts: "Mounts") -> None:
        super().__init__(name, prefix, settings, mounts)
        self._tried = asyncio.Event()
        self._digest = b""

    async def wait_for_check(self) -> None:
        await wait_for(self._tried, LIST_WAIT_SECONDS)

    async def run(self) -> None:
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
            self.mounts.note_change(self)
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
        finally:
            self._tried.set()

    @property
    def _path(self) -> Path:
        return Path(os.path.normpath(self.mounts.home.root / self.settings.openapi))

    def _read(self) -> bytes:
        # Whoever writes the document can name the server that gets the credentials.
        home = self.mounts.home
        in_workspace = self._path.resolve().is_relative_to(home.workspaces.resolve())
        if in_workspace or not self._path.is_relative_to(home.root):
            raise DocumentError("Put the file in the home, outside workspaces/")
        if self._path.stat().st_size > DOCUMENT_BYTES:
            raise DocumentError(f"It is over {DOCUMENT_BYTES >> 20} MB")
        return self._path.read_bytes()

    async def _fetch(self, url: str) -> bytes:
        """The API's headers go to the document's server only if that is the API's own."""
        base, own = self.settings.base_url, fill_for_mount(self.settings.headers, None, {})
        tries = [own if same_origin(base, url) else {}] if base else [{}, own]
        for sent in tries:
            options: dict[str, Any] = {"headers": HEADERS | sent, "follow_redirects": not sent}
            async with self.client.stream("GET", url, **options) as got:
                if got.is_success:
                    return await read_body(got, DOCUMENT_BYTES)
            if got.status_code != httpx.codes.UNAUTHORIZED:
                break
        raise DocumentError(f"Its server answered HTTP {got.status_code}")


class OperationTool(MountedTool):
    mount: Api

    def __init__(
        self, name: str, api: Api, operation: Operation, siblings: list[Operation]
    ) -> None:
        super().__init__(
            name,
            api.settings.describe(operation.description),
            operation.schema,
            self._send,
            operation.simplified,
            effect="read" if operation.method == "GET" else "external",
            timeout=api.settings.timeout_seconds,
            destructive=operation.method not in ("GET", "HEAD", "OPTIONS"),
        )
        self._operation = operation
        self._siblings = siblings
        self.mount = api
        self.listed = {
            "name": name.removeprefix(api.prefix),
            "description": api.settings.without_secrets(operation.description),
            # As a model is shown it. The original holds every schema of the document.
            "inputSchema": operation.simplified,
            "method": operation.method,
            "path": operation.path,
        }

    def _standard_schema(self) -> Schema:
        return self.schema  # converted once for all of the document's operations

    def validate(self, chosen: Action, arguments: dict[str, Any]) -> Any:
        """Also refuse, before any approval is asked, what could not be sent."""
        checked = super().validate(chosen, arguments)
        operation = self._operation
        fields = {name: at for name, at in operation.places.items() if at.part == "body"}
        missing = [name for name, at in fields.items() if at.required and name not in checked]
        if missing and fields.keys() & checked.keys():
            raise invalid(f"'{missing[0]}' is required once any field of the body is given.")
        build_request(operation, checked, {})
        # As a server sees it that decodes %2F before it routes.
        path = unquote(path_of(operation, checked)).rstrip("/")
        for other in self._siblings if "{" in operation.path else ():
            if _routes_to(other, operation, path):
                raise invalid(f"These arguments lead to another operation: {other.path}.")
        return checked

    def screen(self, args: Any, profile: Profile) -> None:
        """Where a name is in two places, fixing `id` must not leave `body_id` free."""
        fixed = profile.fixed_arguments(self.name)
        for name, place in self._operation.places.items():
            if place.name in fixed and name in args and args[name] != args.get(place.name):
                message = f"This profile fixes '{place.name}'. Leave '{name}' out."
                raise ToolError("PERMISSION_DENIED", message)

    async def _send(self, arguments: dict[str, Any], ctx: Context) -> Any:
        for name, place in self._operation.places.items():
            if place.style == "file" and (given := arguments.get(name)) is not None:
                paths = given if isinstance(given, list) else [given]
                files = [await ctx.workspace_file(str(path)) for path in paths]
                arguments = {**arguments, name: files if paths is given else files[0]}
        api, access = self.mount, None
        while True:  # a user's token that is refused is renewed once, and then raises
            access = await api.mounts.credentials.of(api.name, api.settings, ctx.caller, access)
            response, body = await self._request(arguments, ctx, access)
            if not (response.status_code == httpx.codes.UNAUTHORIZED and access.token):
                break
        limit = ctx.profile.max_json_values
        return await off_loop(partial(_result_of, response, body, self._operation, access, limit))

    async def _request(
        self, arguments: dict[str, Any], ctx: Context, access: Access
    ) -> tuple[httpx.Response, bytes]:
        headers = httpx.Headers(HEADERS)
        headers.update(access.headers)
        if self._operation.method != "GET":
            headers["Idempotency-Key"] = ctx.call_id
        propagate.inject(headers)
        request = await off_loop(lambda: build_request(self._operation, arguments, headers))
        try:
            async with aclosing(await self.mount.client.send(request, stream=True)) as response:
                try:
                    return response, await read_body(response, REPLY_BYTES)
                except ToolError as error:
                    error.result["status"] = response.status_code
                    raise
        except (httpx.HTTPError, httpx.InvalidURL, zlib.error) as error:
            cause = access.without_values(str(error) or type(error).__name__)
            if self._operation.method == "GET" or isinstance(error, httpx.ConnectError):
                raise ToolError("UNAVAILABLE", f"The API did not answer: {cause}") from None
            message = f"The request was sent and may have taken effect, but it broke off: {cause}"
            raise ToolError("OUTCOME_UNKNOWN", message) from None


def make_tools(api: Api, data: bytes) -> tuple[list[OperationTool], list[str]]:
    """A document's tools, and why any operation is left out."""
    operations, left_out = read_operations(OpenApiDocument(data), api.settings)
    if not operations:
        raise DocumentError(left_out[0] if left_out else "It has no operation")
    names = tool_names(api.prefix, (each.id for each in operations))
    return [OperationTool(names[each.id], api, each, operations) for each in operations], left_out


def _routes_to(other: Operation, meant: Operation, path: str) -> bool:
    """Whether a server could prefer the other operation for this path, as with `/items/all`."""
    template = other.path.rstrip("/")
    if other.method != meant.method or template.count("/") != path.count("/"):
        return False
    literals = VARIABLE.split(template)[::2]
    return (
        len("".join(literals)) > len(VARIABLE.sub("", meant.path.rstrip("/")))
        and all(literal in path for literal in literals)
        and bool(re.fullmatch("[^/]+".join(map(re.escape, literals)), path))
    )


def _result_of(
    response: httpx.Response,
    body: bytes,
    operation: Operation,
    access: Access,
    max_values: int | None,
) -> Any:
    """JSON with more than `max_values` values is refused, since parsing it holds the GIL."""
    status = response.status_code
    value = _value(response, body, access, max_values) if body else None
    if response.is_success:
        headers = access.without_secrets(_telling_headers(response, operation))
        envelope = {"status": status, "headers": headers} if headers else {"status": status}
        if body:
            return {**envelope, "body": value} if headers else value
        return envelope
    details = {
        "body": value.reference() if isinstance(value, File) else fit(value, ERROR_CHARS, ""),
        "retry_after": access.without_secrets(response.headers.get("retry-after")),
        "location": access.without_secrets(response.headers.get("location")),
    }
    message = f"The API answered HTTP {status} {httpx.codes.get_reason_phrase(status)}".strip()
    more = " Redirects are not followed." if response.has_redirect_location else ""
    given = {key: detail for key, detail in details.items() if detail is not None}
    raise ToolError(_CODES.get(status, "UNAVAILABLE"), f"{message}.{more}", status=status, **given)


def _telling_headers(response: httpx.Response, operation: Operation) -> dict[str, str]:
    """The headers that are part of the answer: a new address, the next page, a total."""
    return {
        name: value
        for name, value in response.headers.items()
        if (name in operation.reply_headers or _TELLING.search(name)) and not _NOISE.search(name)
    }


def _value(response: httpx.Response, body: bytes, access: Access, max_values: int | None) -> Any:
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    is_text = media_type.startswith("text/") or media_type.endswith(_TEXT_ENDINGS)
    if not (is_text or is_json(media_type) or (not media_type and b"\0" not in body)):
        data = access.without_secrets(body.decode("latin-1")).encode("latin-1")
        name = access.without_secrets(_file_name(response, media_type))
        return scaled(File(data, media_type or "application/octet-stream", name))
    charset = response.charset_encoding and response.encoding
    text = access.without_secrets(
        body.decode(charset, "replace") if charset else decode(body, "replace")
    )
    try:
        # Blanked again, as JSON has more than one way to spell a character.
        return text if is_text else access.without_secrets(jsontext.loads(text, max_values))
    except jsontext.TooManyValues as error:
        message = f"The API's answer is too large: {error}. Ask for less."
        raise ToolError("TOO_LARGE", message, status=response.status_code) from None
    except ValueError:
        return text


def _file_name(response: httpx.Response, media_type: str) -> str:
    header = EmailMessage()
    header["Content-Disposition"] = response.headers.get("content-disposition", "")[:1000]
    name = PureWindowsPath(header.get_filename() or "").name[:100]
    return name or f"reply{mimetypes.guess_extension(media_type) or ''}"
