"""A rendered `scrape` beside Playwright, which launches the same Chromium and reads the same page.

    python benchmarks/rendering.py [--rounds 7]

The page fetches its text from a loopback server. The contenders take turns, and each starts a
browser for every read.
"""

import argparse
import asyncio
import shutil
import time
from collections import defaultdict
from functools import partial
from statistics import median

from playwright.async_api import Playwright, async_playwright

from toolcrib.core.caller import Owner
from toolcrib.documents.reader import Reader
from toolcrib.features.web.browser import Browser
from toolcrib.features.web.client import Web
from toolcrib.features.web.settings import WebSearchSettings
from toolcrib.sandbox.base import BashSettings

SHELL = b"""<div id=app>Loading...</div>
<script>fetch("/text").then(r => r.text()).then(html => app.innerHTML = html)</script>"""
TEXT = b"<h1>Tides</h1>" + b"<p>The tide is high at noon.</p>" * 100
FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*"]


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    body = TEXT if b"/text" in await reader.read(65536) else SHELL
    writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + body)
    writer.close()


async def scrape(reader: Reader, browser: Browser, url: str, program: str) -> str:
    settings = WebSearchSettings(allow_private_hosts=[url], browser=program, timeout=45)
    return (await Web(reader, browser, settings, Owner("benchmark", None)).scrape(url)).text


async def by_playwright(driver: Playwright, url: str, program: str, *, knows_page: bool) -> str:
    async with await driver.chromium.launch(executable_path=program, args=FLAGS) as browser:
        page = await browser.new_page()
        await page.goto(url, wait_until="load" if knows_page else "networkidle")
        await page.wait_for_selector("h1")
        return await page.inner_text("body")


async def main(rounds: int, program: str) -> None:
    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
    reader, seconds = Reader(), defaultdict(list)
    async with server, async_playwright() as driver:
        contenders = {
            "Playwright, told what to wait for": partial(by_playwright, driver, knows_page=True),
            "Playwright, until network idle": partial(by_playwright, driver, knows_page=False),
        }
        for name in ("bubblewrap", "landlock"):
            browser = Browser(partial(BashSettings, sandbox=name))
            contenders[f"scrape, {name}"] = partial(scrape, reader, browser)
        for _ in range(rounds + 1):  # The first warms up.
            for name, read in contenders.items():
                started = time.perf_counter()
                assert "high at noon" in await read(url, program), name
                seconds[name].append(time.perf_counter() - started)
    reader.close()
    medians = {name: median(times[1:]) for name, times in seconds.items()}
    for name, taken in medians.items():
        print(f"{name:36} {taken:5.2f} s  {taken / next(iter(medians.values())):.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--browser", default=shutil.which("chromium"))
    options = parser.parse_args()
    asyncio.run(main(options.rounds, options.browser))
