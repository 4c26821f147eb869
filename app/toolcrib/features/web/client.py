"""Searches, and fetches and reads pages under a deadline."""

import asyncio
import os
import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import urldefrag, urljoin

from toolcrib.core.caller import Owner
from toolcrib.core.errors import ToolError
from toolcrib.documents.content import NO_TEXT, Content
from toolcrib.documents.html.refresh import parse_refresh
from toolcrib.documents.kinds import page_in
from toolcrib.documents.reader import Reader
from toolcrib.features.web.browser import Browser, Tab
from toolcrib.features.web.searxng import Reply, Searxng
from toolcrib.features.web.settings import WebSearchSettings
from toolcrib.net.fetch import Download, fetch

MAX_REFRESHES = 5
# How long a quiet page gets to replace its "Loading", and what is kept back to read a busy one.
PATIENCE_SECONDS = 3
READING_SECONDS = 2


@dataclass
class Web:
    """The web, as one owner may read it."""

    reader: Reader
    browser: Browser
    settings: WebSearchSettings
    owner: Owner | None

    async def search(self, query: str, **options: str | None) -> Reply:
        url = os.environ.get("SEARXNG_URL") or self.settings.searxng_url
        return await Searxng(url).search(query, **options)

    async def scrape(self, url: str, *, render: bool = False, again: bool = False) -> Content:
        """Read a page, in the browser if it needs that. With `again`, the last copy will do."""
        if re.match(r"[\w-]+(\.[\w-]+)+(:\d+)?([/?#]|$)", url := url.strip()):
            url = f"https://{url}"  # Models write `example.com/page`, as people do.
        if again and (kept := self.reader.recent.get(self._key(url))):
            return kept
        deadline = asyncio.get_running_loop().time() + self.settings.timeout
        page = await self._fetch(url)
        if page.needs_scripts or (render and page.is_html):
            try:
                page = await self._render(page, deadline)
            except ToolError as error:
                why = f"The page's scripts were not run. {error}"
                if render:
                    raise ToolError(error.code, why) from None
                page = replace(page, warnings=[why])
        self.reader.keep(self._key(url), page)
        return page

    async def read_first(
        self, urls: list[str], count: int
    ) -> tuple[dict[str, Content], dict[str, str]]:
        """Start on all at once, and wait for the first `count` in order that have some text.

        Returns those pages, and why each that was passed over failed.
        """
        pages, failures = dict[str, Content](), dict[str, str]()
        tasks = {url: asyncio.create_task(self._fetch(url)) for url in urls}
        try:
            for url, task in tasks.items():
                try:
                    if (page := await task).text:
                        pages[url] = page
                        if not page.needs_scripts:
                            self.reader.keep(self._key(url), page)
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

    def _key(self, url: str) -> Hashable:
        """A kept page is its owner's alone, and outlives no change of the guard."""
        return url, self.settings.guard, self.owner

    async def _fetch(self, url: str) -> Content:
        """Download and convert a page, and run none of its scripts."""
        try:
            async with asyncio.timeout(seconds := self.settings.timeout):
                for _ in range(MAX_REFRESHES + 1):
                    page = await self._read(download := await fetch(url, self.settings.guard))
                    if not (url := _next_url(download, page)):
                        return page
        except TimeoutError:
            raise ToolError("TIMEOUT", f"The page could not be read in {seconds:g} s.") from None
        raise ToolError("UNAVAILABLE", f"The page redirects more than {MAX_REFRESHES} times.")

    async def _render(self, plain: Content, deadline: float) -> Content:
        """The page once its scripts have settled, or else as it stands near the deadline."""
        left = deadline - asyncio.get_running_loop().time()
        opening = self.browser.open(plain.url, self.settings, self.owner)
        try:
            async with asyncio.timeout_at(deadline), opening as tab:
                try:
                    async with asyncio.timeout_at(deadline - min(READING_SECONDS, left / 3)):
                        page, warnings = await self._settled(tab, plain), []
                except TimeoutError:
                    await tab.stop_scripts()
                    page = await self._read(Download(*await tab.snapshot()))
                    warnings = ["The page was still loading or changing. This is what it had."]
        except TimeoutError:
            raise ToolError("TIMEOUT", "The browser ran out of time.") from None
        return replace(page, warnings=warnings + tab.refusals())

    async def _settled(self, tab: Tab, plain: Content) -> Content:
        clock = asyncio.get_running_loop().time
        await tab.settle()
        patience = clock() + PATIENCE_SECONDS
        while True:
            page = await self._read(Download(*await tab.snapshot()))
            is_waiting = page.needs_scripts and page.text in ("", plain.text)
            if not is_waiting or clock() > patience:
                return page
            await tab.settle()

    async def _read(self, download: Download) -> Content:
        source = download.url, download.content_type, download.body
        page = await self.reader.read(*source, owner=self.owner)
        if (number := page_in(urldefrag(download.url).fragment) or 0) in page.blank_pages:
            return await self.reader.read(*source, owner=self.owner, page=number)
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
