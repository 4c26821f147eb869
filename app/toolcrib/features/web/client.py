"""Fetches and reads pages under a deadline."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urldefrag, urljoin

from toolcrib.core.caller import Owner
from toolcrib.core.errors import ToolError
from toolcrib.documents.content import Content
from toolcrib.documents.html.refresh import parse_refresh
from toolcrib.documents.kinds import page_in
from toolcrib.documents.reader import Reader
from toolcrib.net.addresses import AddressGuard
from toolcrib.net.fetch import Download, fetch

MAX_REFRESHES = 5
NO_TEXT = "The page has no text. It may need JavaScript, or be a scan."


class Web:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    async def read(
        self, url: str, guard: AddressGuard, seconds: float, owner: Owner, *, again: bool = False
    ) -> Content:
        """Fetch and convert a page. With `again`, a copy in the owner's own cache will do."""
        if again and (kept := self._reader.recent.get((url, guard, owner))):
            return kept
        stage, target = "arrive", url
        try:
            async with asyncio.timeout(seconds):
                for _ in range(MAX_REFRESHES + 1):
                    stage = "arrive"
                    download = await fetch(target, guard)
                    stage = "yield its text"
                    page = await self._read(download, owner)
                    if not (target := _next_url(download, page)):
                        self._reader.keep((url, guard, owner), page)
                        return page
        except TimeoutError:
            raise ToolError("TIMEOUT", f"The page did not {stage} within {seconds:g} s.") from None
        raise ToolError("UNAVAILABLE", f"The page redirects more than {MAX_REFRESHES} times.")

    async def read_first(
        self, urls: list[str], count: int, guard: AddressGuard, seconds: float, owner: Owner
    ) -> tuple[dict[str, Content], dict[str, str]]:
        """Start on all at once, and wait for the first `count` in order that have some text.

        Returns those pages, and why each that was passed over failed.
        """
        pages: dict[str, Content] = {}
        failures: dict[str, str] = {}
        tasks = {url: asyncio.create_task(self.read(url, guard, seconds, owner)) for url in urls}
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

    async def _read(self, download: Download, owner: Owner) -> Content:
        source = download.url, download.content_type, download.body
        page = await self._reader.read(*source, owner=owner)
        if (number := page_in(urldefrag(download.url).fragment) or 0) in page.blank_pages:
            return await self._reader.read(*source, owner=owner, page=number)
        # A page's Link header names its fonts and scripts.
        return page if "html" in download.content_type else replace(page, link=download.link)


def _next_url(download: Download, page: Content) -> str:
    """Where a page that was answered 200 sends its reader on to, if anywhere."""
    here, fragment = urldefrag(download.url)
    with suppress(ValueError):
        delay, by_header = parse_refresh(download.refresh)
        wanted = by_header if delay == 0 or not page.text else ""
        there, own = urldefrag(urljoin(here, wanted or page.redirect or ""))
        if there != here:
            return f"{there}#{own or fragment}".removesuffix("#")
    return ""
