"""An issuer's public keys: discovered, cached, and fetched again when they may have changed."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from typing import Any

import httpx

from toolcrib.core.errors import Unavailable

log = logging.getLogger(__name__)

FRESH_SECONDS = 300
STALE_SECONDS = 3600
"""While the issuer is down, its last keys are trusted until they are this old."""
PAUSE_SECONDS = 1
"""Between two fetches, so that bad tokens cannot flood the issuer."""
FETCH_SECONDS = 5
RETRY_SECONDS = 30

Jwk = dict[str, Any]


class KeySet:
    def __init__(self, issuer: str, url: str | None) -> None:
        self._issuer = issuer
        self._url = url
        self._keys: list[Jwk] = []
        self._fault: str | None = None
        self._fetched_at = self._tried_at = self._failed_at = -math.inf
        self._fetching = asyncio.Lock()

    async def cached(self) -> list[Jwk]:
        """The keys, fetched again if they are old. Raises Unavailable if none can be trusted."""
        now = time.monotonic()
        age, failing = now - self._fetched_at, now - self._failed_at < RETRY_SECONDS
        if age < FRESH_SECONDS or (failing and age < STALE_SECONDS):
            return self._keys
        try:
            return await self.newer_than(now - FRESH_SECONDS)
        except Unavailable:
            if age < STALE_SECONDS:
                return self._keys
            raise

    async def newer_than(self, moment: float) -> list[Jwk]:
        """Keys fetched after this moment. Concurrent callers share one fetch, or its failure."""
        asked_at = time.monotonic()
        async with self._fetching:
            if self._fetched_at < moment and self._failed_at < asked_at:
                await asyncio.sleep(max(0, self._tried_at + PAUSE_SECONDS - time.monotonic()))
                await self._refresh()
        if self._fetched_at < moment:
            raise Unavailable(f"The keys of {self._issuer} cannot be fetched: {self._fault}.")
        return self._keys

    async def _refresh(self) -> None:
        self._tried_at = time.monotonic()
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                self._keys = await self._fetch()
            self._fetched_at, self._fault = self._tried_at, None
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError, ValueError) as error:
            fault = str(error).rstrip(".") or type(error).__name__
            if fault != self._fault:
                log.warning("The keys of %s cannot be fetched: %s.", self._issuer, fault)
            self._failed_at, self._fault = time.monotonic(), fault

    async def _fetch(self) -> list[Jwk]:
        # Making a client loads the system's certificates, which would block the loop.
        async with await asyncio.to_thread(httpx.AsyncClient, follow_redirects=True) as http:
            url = self._url or await self._discover(http)
            keys = _json(await http.get(url)).get("keys")
        if not isinstance(keys, list):
            raise ValueError('its reply has no list of "keys". Check jwks_url')
        return [key for key in keys if isinstance(key, dict) and key.get("use", "sig") == "sig"]

    async def _discover(self, http: httpx.AsyncClient) -> str:
        """The URL of the keys, by OpenID Connect Discovery or else RFC 8414."""
        base = httpx.URL(self._issuer)
        path = base.path.rstrip("/")
        response = await http.get(base.copy_with(path=f"{path}/.well-known/openid-configuration"))
        if response.status_code == httpx.codes.NOT_FOUND:
            response = await http.get(base.join(f"/.well-known/oauth-authorization-server{path}"))
        metadata = _json(response)
        if metadata.get("issuer") != self._issuer:
            raise ValueError(f"it calls itself {metadata.get('issuer')!r}. Make that the issuer")
        if not isinstance(url := metadata.get("jwks_uri"), str):
            raise ValueError("its metadata has no jwks_uri. Set jwks_url")
        return url


def _json(response: httpx.Response) -> dict[str, Any]:
    where = response.url.copy_with(userinfo=b"", query=None)
    if not response.is_success:
        raise ValueError(f"{where} answered HTTP {response.status_code}")
    with suppress(ValueError):
        if isinstance(body := response.json(), dict):
            return body
    raise ValueError(f"{where} did not answer with a JSON object")
