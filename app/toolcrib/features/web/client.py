"""The web as agents reach it: SearXNG, and pages fetched and read under a deadline."""

import asyncio
import ssl
from functools import cached_property
from typing import TYPE_CHECKING

from toolcrib.core.errors import ToolError
from toolcrib.documents.document import Document
from toolcrib.documents.reader import Reader
from toolcrib.documents.recent import Recent
from toolcrib.net.addresses import Rules

if TYPE_CHECKING:
    from toolcrib.features.web.searxng import Searxng

NO_TEXT = "The page has no text. It may need JavaScript, or be a scan."


class Web:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._recent = Recent()

    def searxng(self, url: str) -> "Searxng":
        from toolcrib.features.web.searxng import Searxng

        return Searxng(url, self._tls)

    async def read(
        self, url: str, rules: Rules, seconds: float, *, again: bool = False
    ) -> Document:
        """With `again`, a recent reading of the same page will do."""
        from toolcrib.net.fetch import fetch

        if again and (kept := self._recent.get((url, rules))):
            return kept
        stage = "arrive"
        try:
            async with asyncio.timeout(seconds):
                download = await fetch(url, rules, self._tls)
                stage = "yield its text"
                page = await self._reader.read(download.url, download.content_type, download.body)
        except TimeoutError:
            raise ToolError("TIMEOUT", f"The page did not {stage} within {seconds:g} s.") from None
        self._recent.keep((url, rules), page)
        return page

    async def read_first(
        self, urls: list[str], count: int, rules: Rules, seconds: float
    ) -> tuple[dict[str, Document], dict[str, str]]:
        """Start on all at once, and wait for the first `count` in order that have some text.

        Returns those pages, and why each that was passed over failed.
        """
        pages: dict[str, Document] = {}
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
