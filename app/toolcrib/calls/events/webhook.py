"""One POST to the operator's webhook. The URL is its password, so no message repeats it."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, HttpUrl

from toolcrib.calls.events.store import Kind
from toolcrib.calls.events.wording import Format, Notice, render
from toolcrib.core.errors import ToolcribError
from toolcrib.db.rows import digest

if TYPE_CHECKING:
    from httpx import AsyncClient

TIMEOUT_SECONDS = 10


def _sendable(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not (re.fullmatch("[A-Za-z0-9_-]+", name) and re.fullmatch("[ -~]*", value.strip())):
            raise ValueError('Write each on one line of ASCII, as "Authorization": "Bearer ..."')
    return {name: value.strip() for name, value in headers.items()}


def _signing_key(secret: str) -> str:
    key = secret.strip().removeprefix("whsec_").rstrip("=")
    if not re.fullmatch("[A-Za-z0-9+/]{2,}", key) or len(key) % 4 == 1:
        raise ValueError("Give a key in base64, such as whsec_ and 'openssl rand -base64 32'")
    return key


_BlankIsNone = BeforeValidator(lambda value: value or None)


class Notify(BaseModel):
    webhook_url: Annotated[HttpUrl | None, _BlankIsNone] = Field(None, repr=False)
    events: list[Kind] | None = None
    """The kinds to post. The default is what needs a person."""
    headers: Annotated[dict[str, str], AfterValidator(_sendable)] = Field({}, repr=False)
    secret: Annotated[Annotated[str, AfterValidator(_signing_key)] | None, _BlankIsNone] = Field(
        None, repr=False
    )
    format: Format = "slack"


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
    """Make the client. It imports httpx and reads certificates, so keep it off the event loop."""
    import httpx

    return httpx.AsyncClient(timeout=httpx.Timeout(None, connect=TIMEOUT_SECONDS / 2))


def _signature(secret: str, notice: Notice, body: bytes) -> dict[str, str]:
    """The headers of Standard Webhooks. A retry has the id of the first try."""
    from standardwebhooks import Webhook

    message_id, now = f"msg_{digest(notice)}", datetime.now(UTC)
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign(message_id, now, body.decode()),
    }


async def post(
    client: "AsyncClient", notify: Notify, notice: Notice, public_url: str | None
) -> None:
    import httpx

    body, usual = render(notice, notify.format, public_url)
    headers = httpx.Headers(usual)
    headers.update(notify.headers)
    if notify.secret:
        headers.update(_signature(notify.secret, notice, body))
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            client.stream(
                "POST", str(notify.webhook_url), content=body, headers=headers
            ) as response,
        ):
            status = response.status_code
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
        cause = str(error) or "no answer"
        raise Undelivered(f"could not be reached ({cause})", retry=True) from None
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        raise Undelivered(f"gave no answer ({type(error).__name__})", retry=False) from None
    if status >= 300:
        raise Undelivered(f"answered {status}", retry=status in (408, 429) or status >= 500)
