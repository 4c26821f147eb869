"""Runs a page's scripts in a fresh Chromium, in the sandbox and behind the address guard."""

import asyncio
import json
import os
import shlex
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from toolcrib.core.errors import ToolError
from toolcrib.core.limiter import Limiter
from toolcrib.features.web.settings import WebSearchSettings
from toolcrib.sandbox.base import BashSettings, SandboxSpec, choose, find_program, prepare
from toolcrib.sandbox.grants import Access, Grants
from toolcrib.sandbox.launch import PROXY, Launch
from toolcrib.sandbox.launcher import Connection, Launcher
from toolcrib.sandbox.proxy import Proxy

# In each worker. A browser takes about 400 MB.
AT_ONCE, AT_ONCE_PER_OWNER = 4, 2
MAX_BYTES = 20 * 1024 * 1024
POLL_SECONDS = 0.05
QUIET_SECONDS = 0.25
_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
# Its own sandbox cannot start inside ours. Only the page gets the proxy, so it cannot call home.
_FLAGS = (
    "--headless --remote-debugging-pipe --user-data-dir=profile --no-sandbox --no-proxy-server"
    " --no-first-run --no-startup-window --disable-background-networking --disable-component-update"
    " --disable-sync --disable-quic --disable-gpu --disable-dev-shm-usage --log-level=3"
    " --blink-settings=imagesEnabled=false --disable-features=AutofillServerCommunication"
)
# What is shown, with the content of web components in its place.
_SNAPSHOT = """{
  const inert = document.implementation.createHTMLDocument();
  const copy = node => {
    const made = inert.importNode(node), slotted = node.assignedNodes?.() ?? [];
    for (const child of slotted.length ? slotted : (node.shadowRoot ?? node).childNodes)
      made.appendChild(copy(child));
    return made;
  };
  [location.href, copy(document.documentElement).outerHTML];
}"""


class Browser:
    """`settings` are bash's, which choose the sandbox. `hidden` is what no program may read."""

    def __init__(
        self,
        settings: Callable[[], BashSettings] = BashSettings,
        hidden: Callable[[], Grants] = Grants,
    ) -> None:
        self._settings = settings
        self._hidden = hidden
        self._launcher = Launcher()
        self._slots = Limiter()

    @asynccontextmanager
    async def open(self, url: str, web: WebSearchSettings, owner: Hashable) -> AsyncIterator["Tab"]:
        """The page, in a browser that ends with the block. Raises ToolError."""
        refused: dict[str, str] = {}
        proxy = Proxy("public", "", lambda: web.guard, refused.__setitem__)
        async with self._slots.slot(owner, AT_ONCE_PER_OWNER), self._slots.slot(None, AT_ONCE):
            folder = os.path.realpath(tempfile.mkdtemp(prefix="toolcrib-"))
            try:
                launch = await asyncio.to_thread(self._prepare, web.browser, folder)
                async with self._launcher.connect(launch, proxy, MAX_BYTES) as chromium:
                    tab = Tab(chromium, refused)
                    await tab.load(url)
                    yield tab
            finally:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    def close(self) -> None:
        self._launcher.close()

    def _prepare(self, program: str | None, folder: str) -> Launch:
        found = next(filter(None, map(find_program, [program] if program else _NAMES)), None)
        if not found:
            fix = "The operator can install Chromium, or set tool_config.web_search.browser."
            raise ToolError("UNAVAILABLE", f"It needs a browser, and there is none. {fix}")
        settings, real = self._settings(), os.path.realpath(found)
        if why := choose(settings.sandbox).why_no_proxy:
            raise ToolError("UNAVAILABLE", f"A browser runs only in a sandbox, and {why}.")
        grants = Grants({str(Path(real).parent): Access.READ} | self._hidden())
        grants[folder] = Access.WRITE
        spec = SandboxSpec(grants, folder, folder, folder, "public", browser=True)
        return prepare(f"exec {shlex.quote(real)} {_FLAGS} 3<&0 4>&1 >&2", spec, settings)


class Tab:
    """One page, over the DevTools protocol. Its events are handled while a reply is awaited."""

    def __init__(self, chromium: Connection, refused: dict[str, str]) -> None:
        self._refused = refused
        self._chromium = chromium
        self._session: dict[str, str] = {}
        self._frame = ""
        self._sent = 0
        self._loading: set[str] = set()
        self._status = 200

    async def load(self, url: str) -> None:
        context = await self._call(
            "Target.createBrowserContext",
            proxyServer=f"http://{PROXY[0]}:{PROXY[1]}",
            proxyBypassList="<-loopback>",
        )
        self._send("Browser.setDownloadBehavior", behavior="deny", **context)
        target = await self._call("Target.createTarget", url="about:blank", **context)
        self._frame = target["targetId"]
        self._session = await self._call("Target.attachToTarget", flatten=True, **target)
        await self._call("Page.enable")
        await self._call("Network.enable", maxPostDataSize=1)
        if error := (await self._call("Page.navigate", url=url)).get("errorText"):
            raise ToolError("UNAVAILABLE", f"The browser could not load it: {error}.")

    async def settle(self) -> None:
        """Wait until nothing is loading, and the length of the text has stood for a moment."""
        clock, last, since = asyncio.get_running_loop().time, None, 0.0
        while last is None or clock() - since < QUIET_SECONDS:
            await asyncio.sleep(POLL_SECONDS)
            length = await self._evaluate("document.body.innerText.length")
            if self._loading or length != last:
                last, since = length, clock()

    async def stop_scripts(self) -> None:
        """Also one that never returns."""
        self._send("Emulation.setScriptExecutionDisabled", value=True)
        await self._call("Runtime.terminateExecution")

    async def snapshot(self) -> tuple[str, str, bytes]:
        """The page as it stands: its URL, content type and body."""
        while not (found := await self._evaluate(_SNAPSHOT)):  # It is between two documents.
            await asyncio.sleep(POLL_SECONDS)
        url, html = map(str, found)
        if self._status >= 400 or not url.startswith(("http://", "https://")):
            why = " ".join(self.refusals())
            raise ToolError("UNAVAILABLE", f"It led the browser to an error page. {why}".strip())
        return url, "text/html; charset=utf-8", html.encode(errors="replace")

    def refusals(self) -> list[str]:
        """The first hosts that the guard kept the page from, each with the fix."""
        return [f"The page was refused {host}. {fix}" for host, fix in self._refused.items()][:5]

    async def _evaluate(self, script: str) -> Any:
        reply = await self._call("Runtime.evaluate", expression=script, returnByValue=True)
        return None if "exceptionDetails" in reply else reply.get("result", {}).get("value")

    def _send(self, method: str, **params: object) -> int:
        self._sent += 1
        message = {"id": self._sent, "method": method, "params": params, **self._session}
        self._chromium.stdin.write(json.dumps(message).encode() + b"\0")
        return self._sent

    async def _call(self, method: str, **params: object) -> dict[str, Any]:
        """Its result, which is empty if the browser refuses the call."""
        number = self._send(method, **params)
        while (message := await self._receive()).get("id") != number:
            self._on_event(message.get("method", ""), message.get("params", {}))
        return dict(message.get("result", {}))

    async def _receive(self) -> dict[str, Any]:
        await asyncio.sleep(0)  # A full buffer would never let the loop go on.
        try:
            return dict(json.loads((await self._chromium.stdout.readuntil(b"\0"))[:-1]))
        except asyncio.LimitOverrunError:
            raise ToolError("TOO_LARGE", f"It grew past {MAX_BYTES >> 20} MB.") from None
        except (EOFError, OSError, ValueError):
            said = ""
            with suppress(OSError):
                said = (await asyncio.shield(self._chromium.ended)).stderr.text(64_000)[-300:]
            raise ToolError("UNAVAILABLE", f"The browser ended: {said.strip()}") from None

    def _on_event(self, name: str, event: dict[str, Any]) -> None:
        # A worker's requests, which have no loader, end out of this session's sight.
        is_own = event.get("frameId") == self._frame and event.get("loaderId")
        kind = event.get("type") if is_own else None
        if name == "Network.requestWillBeSent" and kind in ("Document", "Script", "XHR", "Fetch"):
            self._loading.add(event["requestId"])
        elif name in ("Network.loadingFinished", "Network.loadingFailed"):
            self._loading.discard(event["requestId"])
        elif name == "Network.responseReceived" and kind == "Document":
            self._status = event["response"]["status"]
            self._loading &= {event["requestId"]}
        elif name == "Page.javascriptDialogOpening":
            self._send("Page.handleJavaScriptDialog", accept=False)
        elif name == "Inspector.targetCrashed":
            raise ToolError("UNAVAILABLE", "It crashed the browser.")
