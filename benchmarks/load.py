"""A load generator light enough to leave the server its core. It checks every reply."""

import asyncio
import json
import time
from dataclasses import dataclass

import httptools
import psutil
import uvloop


def request(path, body, headers=None):
    content = json.dumps(body).encode()
    fields = {"Host": "127.0.0.1", "Content-Type": "application/json", **(headers or {})}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return (
        f"POST {path} HTTP/1.1\r\n{head}Content-Length: {len(content)}\r\n\r\n".encode() + content
    )


class Connection(asyncio.Protocol):
    """Sends the next request as soon as a reply is whole."""

    def __init__(self, script, until):
        self.script, self.until = script, until
        self.parser = httptools.HttpResponseParser(self)
        self.body, self.count = b"", 0
        self.done = asyncio.get_running_loop().create_future()

    def connection_made(self, transport):
        self.transport = transport
        transport.write(next(self.script))

    def data_received(self, data):
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserCallbackError as error:
            self.done.set_exception(error.__context__)

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        assert self.parser.get_status_code() == 200, self.body
        following = self.script.send(self.body)
        self.body, self.count = b"", self.count + 1
        if time.monotonic() < self.until:
            self.transport.write(following)
        else:
            self.done.set_result(self.count)
            self.transport.close()

    def connection_lost(self, error):
        if not self.done.done():
            self.done.set_exception(ConnectionError("the server hung up"))


def repeating(sent, expected):
    """A script: a generator that yields requests, and is sent each reply's body."""
    while True:
        body = yield sent
        assert expected in body, body


def family(pid):
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def cpu_seconds(pid):
    return sum(sum(process.cpu_times()[:2]) for process in family(pid))


def resident_mb(pid):
    return sum(process.memory_info().rss for process in family(pid)) / 2**20


@dataclass
class Round:
    calls: int
    per_second: float
    cpu_ms: float


def run(port, pid, new_script, seconds, connections=32):
    async def main():
        loop, until = asyncio.get_running_loop(), time.monotonic() + seconds
        made = [
            await loop.create_connection(lambda: Connection(new_script(), until), "127.0.0.1", port)
            for _ in range(connections)
        ]
        return sum(await asyncio.gather(*(connection.done for _, connection in made)))

    cpu, start = cpu_seconds(pid), time.monotonic()
    calls = uvloop.run(main())
    took = time.monotonic() - start
    time.sleep(0.3)  # work that a server put off counts too
    return Round(calls, calls / took, (cpu_seconds(pid) - cpu) * 1000 / calls)
