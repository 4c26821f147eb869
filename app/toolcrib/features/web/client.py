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
from toolcrib.features.web.browser import Browser, Tab
from toolcrib.net.addresses import AddressGuard
from toolcrib.net.fetch import Download, fetch

MAX_REFRESHES = 5
# How long a quiet page gets to replace its "Loading", and what is kept back to read a busy one.
PATIENCE_SECONDS = 3
READING_SECONDS = 2
NO_TEXT = "The page has no text. It may need JavaScript, or be a scan."


class Web:
    def __init__(self, reader: Reader, browser: Browser) -> None:
        self._reader = reader
        self._browser = browser

    async def scrape(
        self,
        url: str,
        guard: AddressGuard,
        seconds: float,
        owner: Owner,
        *,
        program: str | None,
        render: bool,
        again: bool,
    ) -> Content:
        """Read a page, in the browser if it needs that. With `again`, the last copy will do."""
        if again and (kept := self._reader.recent.get((url, guard, owner))):
            return kept
        deadline = asyncio.get_running_loop().time() + seconds
        page = await self.read(url, guard, seconds, owner)
        if page.needs_scripts or (render and page.is_html):
            try:
                page = await self._render(page, program, guard, deadline, owner)
            except ToolError as error:
                why = f"The page's scripts were not run. {error}"
                if render:
                    raise ToolError(error.code, why) from None
                page = replace(page, warnings=[why])
        self._reader.keep((url, guard, owner), page)
        return page

    async def read(self, url: str, guard: AddressGuard, seconds: float, owner: Owner) -> Content:
        """Fetch and convert a page, and run none of its scripts."""
        stage, target = "arrive", url
        try:
            async with asyncio.timeout(seconds):
                for _ in range(MAX_REFRESHES + 1):
                    stage = "arrive"
                    download = await fetch(target, guard)
                    stage = "yield its text"
                    page = await self._read(download, owner)
                    if not (target := _next_url(download, page)):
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
                        if not page.needs_scripts:
                            self._reader.keep((url, guard, owner), page)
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

    async def _render(
        self,
        plain: Content,
        program: str | None,
        guard: AddressGuard,
        deadline: float,
        owner: Owner,
    ) -> Content:
        """The page once its scripts have settled, or else as it stands near the deadline."""
        clock = asyncio.get_running_loop().time
        last_call = deadline - min(READING_SECONDS, (deadline - clock()) / 3)
        opening = self._browser.open(plain.url, program, guard, owner)
        try:
            async with asyncio.timeout_at(deadline), opening as tab:
                try:
                    async with asyncio.timeout_at(last_call):
                        page, warnings = await self._settled(tab, plain, owner), []
                except TimeoutError:
                    await tab.stop_scripts()
                    page = await self._read(await tab.snapshot(), owner)
                    warnings = ["The page was still loading or changing. This is what it had."]
                refused = list(tab.refused.items())[:5]
        except TimeoutError:
            raise ToolError("TIMEOUT", "The browser ran out of time.") from None
        warnings += [f"The page was refused {host}. {fix}" for host, fix in refused]
        return replace(page, warnings=warnings)

    async def _settled(self, tab: Tab, plain: Content, owner: Owner) -> Content:
        clock = asyncio.get_running_loop().time
        await tab.settle()
        patience = clock() + PATIENCE_SECONDS
        while True:
            page = await self._read(await tab.snapshot(), owner)
            is_waiting = page.needs_scripts and page.text in ("", plain.text)
            if not is_waiting or clock() > patience:
                return page
            await tab.settle()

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
