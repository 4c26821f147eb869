"""The HTTP proxy through which a command reaches the hosts that it may, and no other."""

import asyncio
import re
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlsplit

from toolcrib.core.errors import ToolError
from toolcrib.core.profile import Network
from toolcrib.net.addresses import AddressGuard, split_host

MAX_CONNECTIONS = 64
HEAD_SECONDS = 30
CONNECT_SECONDS = 10
_HOST = re.compile(r"[a-z0-9_.:-]{1,253}")
_ENTRY = re.compile(r"(?:https?://)?(\*\.)?([^*/@\\\s]+)/?")
_FOR_THE_PROXY = (b"host:", b"connection:", b"keep-alive:", b"proxy-")

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def parse_entry(entry: str) -> tuple[str, int | None] | None:
    """The host and port of an entry in the list, or None. `*.` becomes a leading dot."""
    with suppress(ValueError):
        if parts := _ENTRY.fullmatch(entry.strip()):
            host, port = split_host(parts[2])
            return ("." if parts[1] else "") + host, port
    return None


def is_listed(entries: Sequence[str], host: str, port: int) -> bool:
    return any(
        only_port in (None, port) and (host.endswith(name) if name[0] == "." else host == name)
        for name, only_port in filter(None, map(parse_entry, entries))
    )


def lists_loopback(entries: Sequence[str]) -> bool:
    hosts = (host for host, _ in filter(None, map(parse_entry, entries)))
    return any(host.endswith("localhost") or host.startswith(("127.", "::1")) for host in hosts)


@dataclass
class Proxy:
    """For one command."""

    network: Network
    listed_in: str
    """The setting that holds `network`, which a refusal names."""
    guard: Callable[[], AddressGuard]
    on_refusal: Callable[[str, str], None]
    """Is told each host:port that is refused, and the fix."""

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[socket.socket]:
        """A channel, on which the command's keeper sends each connection."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.setblocking(False)
            task = asyncio.create_task(self._accept(ours))
            try:
                yield theirs
            finally:
                task.cancel()
                await asyncio.wait([task])

    async def _accept(self, channel: socket.socket) -> None:
        places = asyncio.Semaphore(MAX_CONNECTIONS)
        async with asyncio.TaskGroup() as group:
            while await places.acquire():
                connection = await _receive(channel)
                task = group.create_task(self._serve(connection))
                task.add_done_callback(lambda _: places.release())

    async def _serve(self, connection: socket.socket) -> None:
        with suppress(OSError, EOFError, asyncio.LimitOverrunError):
            reader, writer = client = await asyncio.open_connection(sock=connection)
            try:
                head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), HEAD_SECONDS)
                host, port, request = _parse(head)
                server = await self._open(host, port)
                with closing(server[1]):
                    if request:
                        server[1].write(request)
                    else:
                        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                    await _join(client, server)
            except ToolError as error:
                writer.write(_refusal(error))
            except asyncio.CancelledError:
                writer.transport.abort()
                raise
            finally:
                writer.close()

    async def _open(self, host: str, port: int) -> Stream:
        """Looks the host up only if it is allowed, and connects to the checked address."""
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if self.network == "public":
            if self.guard().ignores(host):
                raise self._refuse(target, "It is in tool_config.web_search.ignored_sites.")
        elif not (isinstance(self.network, list) and is_listed(self.network, host, port)):
            raise self._refuse(target, f'The operator can add "{target}" to {self.listed_in}.')
        try:
            loop = asyncio.get_running_loop()
            found = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise ToolError("UNAVAILABLE", f"Cannot look up {host}.") from None
        addresses = dict.fromkeys(str(entry[4][0]) for entry in found)
        if not (usable := self.guard().usable(host, port, addresses)):
            place = "tool_config.web_search.allow_private_hosts"
            fix = f'It is not a public address. The operator can add "{target}" to {place}.'
            raise self._refuse(target, fix)
        for address in usable:
            with suppress(OSError):
                opening = asyncio.open_connection(address, port)
                return await asyncio.wait_for(opening, CONNECT_SECONDS)
        raise ToolError("UNAVAILABLE", f"Cannot connect to {target}.")

    def _refuse(self, target: str, fix: str) -> ToolError:
        self.on_refusal(target, fix)
        return ToolError("PERMISSION_DENIED", f"{target} is refused. {fix}")


async def _receive(channel: socket.socket) -> socket.socket:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(channel.fileno(), readable.set)
    try:
        while await readable.wait():
            readable.clear()
            with suppress(BlockingIOError):
                # None comes if the service is out of descriptors.
                if sent := socket.recv_fds(channel, 1, 1)[1]:
                    break
    finally:
        loop.remove_reader(channel.fileno())
    connection = socket.socket(fileno=sent[0])
    connection.set_inheritable(False)
    return connection


def _parse(head: bytes) -> tuple[str, int, bytes]:
    """The host and port that a request is for, and what to send there. For CONNECT, nothing."""
    line, *headers = head[:-4].split(b"\r\n")
    try:
        method, target, version = line.decode("ascii").split(" ")
        url = urlsplit(f"https://{target}" if method == "CONNECT" else target)
        authority = url.netloc.rpartition("@")[2]
        host, port = split_host(authority)
        if url.scheme != ("https" if method == "CONNECT" else "http") or not _HOST.fullmatch(host):
            raise ValueError(target)
    except ValueError:
        raise ToolError("INVALID_ARGUMENTS", "This proxy takes CONNECT, or http:// URLs.") from None
    if method == "CONNECT":
        return host, port or 443, b""
    path = target[len(f"http://{url.netloc}") :].removeprefix("/")
    # One request to a connection, since the next might be for another host.
    own = f"{method} /{path} {version}\r\nHost: {authority}\r\nConnection: close".encode()
    kept = [header for header in headers if not header.lower().startswith(_FOR_THE_PROXY)]
    return host, port or 80, b"\r\n".join([own, *kept, b"", b""])


def _refusal(error: ToolError) -> bytes:
    known = {"PERMISSION_DENIED": HTTPStatus.FORBIDDEN, "INVALID_ARGUMENTS": HTTPStatus.BAD_REQUEST}
    status, body = known.get(error.code, HTTPStatus.BAD_GATEWAY), f"{error}\n".encode()
    head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Length: {len(body)}\r\n"
    return f"{head}Content-Type: text/plain\r\nConnection: close\r\n\r\n".encode() + body


async def _join(client: Stream, server: Stream) -> None:
    """Copy both ways, until the server closes its side."""
    sending = asyncio.create_task(_copy(client[0], server[1]))
    try:
        await _copy(server[0], client[1])
    finally:
        sending.cancel()
        server[1].transport.abort()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError, RuntimeError):  # uvloop raises the latter for a closed transport.
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
