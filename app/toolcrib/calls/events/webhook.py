"""One POST to the operator's webhook. The URL is its password, so no message repeats it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from html import escape
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, HttpUrl

from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import dumps

if TYPE_CHECKING:
    from httpx import AsyncClient

TIMEOUT_SECONDS = 10


class Notify(BaseModel):
    webhook_url: Annotated[HttpUrl | None, BeforeValidator(lambda url: url or None)] = Field(
        None, repr=False
    )


class Undelivered(ToolcribError):
    def __init__(self, cause: str, *, retry: bool) -> None:
        super().__init__(f"The webhook {cause}. Check notify.webhook_url in config/settings.json.")
        self.retry = retry
        """Whether it surely did not arrive, and may yet."""


@asynccontextmanager
async def connection() -> AsyncIterator["AsyncClient"]:
    async with await asyncio.to_thread(_client) as client:
        yield client


def _client() -> "AsyncClient":
    """Importing httpx and reading the certificates would hold up calls, on the event loop."""
    import httpx

    return httpx.AsyncClient(timeout=httpx.Timeout(None, connect=TIMEOUT_SECONDS / 2))


async def post(client: "AsyncClient", url: HttpUrl, notice: dict[str, Any]) -> None:
    import httpx

    # In Slack and its like, <!channel> would ring everyone and <url|words> would hide a link.
    body = dumps({**notice, "text": escape(notice["text"], quote=False)})
    headers = {"Content-Type": "application/json"}
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            client.stream("POST", str(url), content=body, headers=headers) as response,
        ):
            status = response.status_code
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
        cause = str(error) or "no answer"
        raise Undelivered(f"could not be reached ({cause})", retry=True) from None
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        raise Undelivered(f"gave no answer ({type(error).__name__})", retry=False) from None
    if status >= 300:
        raise Undelivered(f"answered {status}", retry=status in (408, 429) or status >= 500)
