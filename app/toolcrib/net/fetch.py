"""Download a URL that an agent chose: from public addresses only, and only so much."""

import asyncio
import re
import socket
import ssl
import zlib
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from http import HTTPStatus
from io import BytesIO

import httpx

from toolcrib.core.errors import ToolError
from toolcrib.net.addresses import AddressGuard
from toolcrib.net.client import http_client, tls_context

MAX_BYTES = 20 * 1024 * 1024
MAX_REDIRECTS = 10
# For one address, while the host has others to try.
CONNECT_SECONDS = 3
ERROR_BODY_BYTES = 1000
ERROR_BODY_SECONDS = 2

_HEADER_CHARS = 1000
_INFLATED_BYTES = 256 * 1024
# The start of an error page for people is markup, and says no more than its status.
_PAGE = re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE)
_HEADERS = {
    "User-Agent": "Mozilla/5.0 (compatible; Toolcrib)",
    "Accept": "text/html,application/xhtml+xml,*/*;q=0.8",
    "Accept-Encoding": "gzip",
}


@dataclass(frozen=True)
class Download:
    url: str
    """Where the redirects ended."""
    content_type: str
    body: bytes
    link: str = ""
    """The Link header, by which an API names its next page."""
    refresh: str = ""


async def fetch(url: str, guard: AddressGuard, *, max_bytes: int = MAX_BYTES) -> Download:
    """Raises ToolError. The caller sets the deadline."""
    transport = _GuardedTransport(guard, await tls_context())
    # A proxy would look the host up out of the guard's sight. Cookies last for this one download.
    client = await http_client(transport=transport, headers=_HEADERS, cookies={}, trust_env=False)
    try:
        async with client:
            request = client.build_request("GET", _checked(httpx.URL(url)))
            return await _follow(client, request, max_bytes)
    except (httpx.InvalidURL, UnicodeError) as error:
        raise ToolError("INVALID_ARGUMENTS", f"This is not a valid URL: {error}") from None
    except (httpx.HTTPError, OSError, zlib.error) as error:
        cause = str(error) or type(error).__name__
        raise ToolError("UNAVAILABLE", f"The page could not be fetched: {cause}") from None


async def _follow(client: httpx.AsyncClient, request: httpx.Request, limit: int) -> Download:
    # httpx would follow redirects too, but it reads each one's body, however long.
    for _ in range(MAX_REDIRECTS + 1):
        response = await client.send(request, stream=True)
        try:
            if response.next_request is None:
                if not response.is_success:
                    raise await _failure(response)
                url, header = str(request.url.copy_with(userinfo=b"")), response.headers.get
                link, body = header("link", "")[:_HEADER_CHARS], await read_body(response, limit)
                return Download(url, header("content-type", ""), body, link, header("refresh", ""))
            request = response.next_request
        finally:
            await response.aclose()
    raise ToolError("UNAVAILABLE", f"The page redirects more than {MAX_REDIRECTS} times.")


class _GuardedTransport(httpx.AsyncHTTPTransport):
    """Looks the host up once, and connects to the very address that it checked."""

    def __init__(self, guard: AddressGuard, tls: ssl.SSLContext) -> None:
        # The pool knows a connection by its address, but a certificate holds for one name.
        super().__init__(verify=tls, limits=httpx.Limits(max_keepalive_connections=0))
        self._guard = guard

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        *first, last = await self._addresses(_checked(request.url))
        for address in first:
            try:
                return await self._send(request, address, CONNECT_SECONDS)
            except (httpx.ConnectError, httpx.ConnectTimeout):
                continue
        return await self._send(request, last, None)

    async def _addresses(self, url: httpx.URL) -> list[str]:
        host, port = url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)
        if self._guard.ignores(host):
            raise _denied(f"{host} is among the operator's ignored_sites.")
        try:
            found = await asyncio.get_running_loop().getaddrinfo(
                host, port, type=socket.SOCK_STREAM
            )
        except socket.gaierror as error:
            raise ToolError("UNAVAILABLE", f"Cannot look up {host}: {error.strerror}.") from None
        addresses = dict.fromkeys(str(entry[4][0]) for entry in found)
        if usable := self._guard.usable(host, port, addresses):
            return usable
        raise _denied(
            f"{url.netloc.decode()} is not a public address. The operator can list it in "
            "tool_config.web_search.allow_private_hosts."
        )

    async def _send(
        self, request: httpx.Request, address: str, connect_seconds: float | None
    ) -> httpx.Response:
        extensions = {
            "sni_hostname": request.url.raw_host.decode().rstrip("."),
            "timeout": {"connect": connect_seconds},
        }
        url = request.url.copy_with(host=address)
        pinned = httpx.Request("GET", url, headers=request.headers, extensions=extensions)
        return await super().handle_async_request(pinned)


def _checked(url: httpx.URL) -> httpx.URL:
    if url.scheme not in ("http", "https"):
        raise _denied("Only URLs that start with http:// or https:// can be read.")
    if not url.host or not 0 <= (url.port or 0) < 2**16:
        raise httpx.InvalidURL("It has no host, or its port is out of range.")
    return url


async def _failure(response: httpx.Response) -> ToolError:
    """With what an API says of it: the start of the body, and the headers that say what to do."""
    status = response.status_code
    code = "NOT_FOUND" if status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE) else "UNAVAILABLE"
    phrase = f"{status} {httpx.codes.get_reason_phrase(status)}".strip()
    start = b""
    with suppress(TimeoutError, ToolError, httpx.HTTPError, zlib.error):
        async with asyncio.timeout(ERROR_BODY_SECONDS), aclosing(_chunks(response)) as chunks:
            async for chunk in chunks:
                if len(start := start + chunk) >= ERROR_BODY_BYTES:
                    break
    text = start[:ERROR_BODY_BYTES].decode(response.encoding or "utf-8", "replace")
    details = {
        "body": "" if _PAGE.match(start) else text.strip(),
        "retry_after": response.headers.get("retry-after", "")[:_HEADER_CHARS],
        "link": response.headers.get("link", "")[:_HEADER_CHARS],
    }
    given = {name: value for name, value in details.items() if value}
    return ToolError(code, f"{response.url.host} answered HTTP {phrase}.", **given)


async def read_body(response: httpx.Response, limit: int) -> bytes:
    """The body of a streamed response, inflated. Raises ToolError as soon as it is too large."""
    if response.request.method != "HEAD" and int(response.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    body = BytesIO()
    async for chunk in _chunks(response, limit):
        body.write(chunk)
    return body.getvalue()


async def _chunks(response: httpx.Response, limit: int = MAX_BYTES) -> AsyncGenerator[bytes]:
    encoding = response.headers.get("content-encoding", "").lower()
    if encoding in ("br", "zstd") or "," in encoding:
        raise ToolError(
            "UNREADABLE", f"The answer came as {encoding[:40]}, which was not asked for."
        )
    # httpx would inflate each chunk whole, to a thousand times its size.
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    is_packed = encoding in ("gzip", "x-gzip", "deflate")
    size = 0

    def inflated(raw: bytes) -> Iterator[bytes]:
        yield (chunk := inflater.decompress(raw, _INFLATED_BYTES))
        while len(chunk) == _INFLATED_BYTES and not inflater.eof:
            yield (chunk := inflater.decompress(inflater.unconsumed_tail, _INFLATED_BYTES))

    async for raw in response.aiter_raw():
        for chunk in inflated(raw) if is_packed else [raw]:
            size += len(chunk)
            if max(size, response.num_bytes_downloaded) > limit:
                raise _too_large(limit)
            yield chunk
            await asyncio.sleep(0)  # Thousands of tiny chunks may be waiting in one buffer.


def _too_large(limit: int) -> ToolError:
    size = f"{limit >> 20} MB" if limit >> 20 else f"{limit:,} bytes"
    return ToolError("TOO_LARGE", f"The answer is over the limit of {size}.")


def _denied(message: str) -> ToolError:
    return ToolError("PERMISSION_DENIED", message)
