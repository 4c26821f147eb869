"""The web as agents reach it: SearXNG, and pages fetched and read under a deadline."""

import asyncio
import ssl
import time
from functools import cached_property
from typing import TYPE_CHECKING

from toolcrib.core.errors import ToolError
from toolcrib.documents.reader import Page, Reader
from toolcrib.net.addresses import Rules

if TYPE_CHECKING:
    from toolcrib.features.web.searxng import Searxng

# Recent pages are kept for reading on, which would else fetch a long PDF once for each part.
KEPT_SECONDS = 600
KEPT_CHARS = 4_000_000
KEPT_PAGES = 64

NO_TEXT = "The page has no text. It may need JavaScript, or be a scan."


class Web:
    def __init__(self) -> None:
        self._reader = Reader()
        self._recent: dict[tuple[str, Rules], tuple[float, Page]] = {}

    def searxng(self, url: str) -> "Searxng":
        from toolcrib.features.web.searxng import Searxng

        return Searxng(url, self._tls)

    async def read(self, url: str, rules: Rules, seconds: float, *, again: bool = False) -> Page:
        """With `again`, a recent reading of the same page will do."""
        from toolcrib.net.fetch import fetch

        kept = self._recent.get((url, rules))
        if again and kept and time.monotonic() - kept[0] < KEPT_SECONDS:
            return kept[1]
        stage = "arrive"
        try:
            async with asyncio.timeout(seconds):
                download = await fetch(url, rules, self._tls)
                stage = "yield its text"
                page = await self._reader.read(download.url, download.content_type, download.body)
        except TimeoutError:
            raise ToolError("TIMEOUT", f"The page did not {stage} within {seconds:g} s.") from None
        self._keep((url, rules), page)
        return page

    async def read_first(
        self, urls: list[str], count: int, rules: Rules, seconds: float
    ) -> tuple[dict[str, Page], dict[str, str]]:
        """Start on all at once, and wait for the first `count` in order that have some text.

        Returns those pages, and why each that was passed over failed.
        """
        pages: dict[str, Page] = {}
        failures: dict[str, str] = {}
        tasks = {url: asyncio.create_task(self.read(url, rules, seconds)) for url in urls}
        try:
            for url, task in tasks.items():
                try:
                    if (page := await task).text:
                        pages[url] = page
                    else:
                        failures[url] = NO_TEXT
                except ToolError as error:
                    failures[url] = str(error)
                if len(pages) == count:
                    break
        finally:
            for task in tasks.values():
                task.cancel()
            await asyncio.gather(*tasks.values(), return_exceptions=True)
        return pages, failures

    def close(self) -> None:
        self._reader.close()

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        import httpx

        return httpx.create_ssl_context()

    def _keep(self, key: tuple[str, Rules], page: Page) -> None:
        recent = self._recent
        recent.pop(key, None)
        recent[key] = time.monotonic(), page
        while len(recent) > KEPT_PAGES or sum(len(p.text) for _, p in recent.values()) > KEPT_CHARS:
            del recent[next(iter(recent))]
