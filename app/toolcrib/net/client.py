"""The one way to make an HTTP client."""

import asyncio
import ssl
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx


async def http_client(**options: Any) -> httpx.AsyncClient:
    """A client with httpx's `options`, for the caller to close.

    By default it keeps no cookie, as it may serve many users, and the caller sets the deadline.
    """
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    options = {"verify": await tls_context(), "cookies": no_cookies, "timeout": None, **options}
    return httpx.AsyncClient(**options)


async def tls_context() -> ssl.SSLContext:
    """The trusted certificates, which are read once, off the event loop."""
    return await asyncio.to_thread(_load_tls)


@cache
def _load_tls() -> ssl.SSLContext:
    context = httpx.create_ssl_context()
    httpx.AsyncHTTPTransport(verify=context)  # The first transport imports httpcore, which is slow.
    return context
