"""One post to the operator's webhook, in its format. No message repeats the URL, a password."""

import asyncio
import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from html import escape
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

import httpx
from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, model_validator
from standardwebhooks import Webhook

from toolcrib.calls.events.slack import Slack
from toolcrib.calls.events.store import Kind
from toolcrib.core.config import StrictModel
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import dumps
from toolcrib.db.rows import digest
from toolcrib.net.client import http_client

Format = Literal["slack", "discord", "ntfy", "json"]
Notice = dict[str, Any]

TIMEOUT_SECONDS = 10
_KIND_OF_EVENT = {"held_call": "call_held", "urgent_message": "inbox_message"}
_PAGES = {"call": "/console/calls/{}", "inbox": "/console/inbox/{}", "task": "/console/tasks"}
_PAGES |= {"tools": "/console/tools"}
_DISCORD_NO_EMBEDS = 4


def _sendable(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not (re.fullmatch("[A-Za-z0-9_-]+", name) and re.fullmatch("[ -~]*", value.strip())):
            raise ValueError('Write each on one line of ASCII, as "Authorization": "Bearer ..."')
    return {name: value.strip() for name, value in headers.items()}


def _signing_key(secret: str) -> str:
    key = secret.strip().removeprefix("whsec_").rstrip("=")
    if secret and (not re.fullmatch("[A-Za-z0-9+/]{2,}", key) or len(key) % 4 == 1):
        raise ValueError("Give a key in base64, such as whsec_ and 'openssl rand -base64 32'")
    return key


class Notify(StrictModel):
    webhook_url: Annotated[
        HttpUrl | None, BeforeValidator(lambda url: url or None), Field(repr=False)
    ] = None
    """Where events are posted. It may be a private address, and is kept secret."""
    events: list[Kind] | None = None
    """The kinds to post. The default is what needs a person."""
    headers: Annotated[dict[str, str], AfterValidator(_sendable)] = Field({}, repr=False)
    """Added to each post."""
    secret: Annotated[str, AfterValidator(_signing_key)] = Field("", repr=False)
    """Signs each post as Standard Webhooks does: `whsec_` and 32 random bytes in base64."""
    format: Format = "slack"
    """The body's form: `slack` (also for Mattermost), `discord`, `ntfy` or `json`."""
    slack: Slack | None = None
    """Gives a held call's post the buttons Approve and Reject."""

    @model_validator(mode="after")
    def _buttons_are_slacks(self) -> Self:
        if self.slack and self.format != "slack":
            raise ValueError("Only the format 'slack' has buttons. Remove 'format' or 'slack'")
        return self


class Undelivered(ToolcribError):
    def __init__(self, cause: str, retry_after: float | None = 0) -> None:
        super().__init__(f"The webhook {cause}. Check notify.webhook_url in config/settings.json.")
        self.retry_after = retry_after
        """The least seconds to wait before another try. None if that would fail too."""


def render(notice: Notice, format: Format, public_url: str | None) -> tuple[bytes, dict[str, str]]:
    """A post's body and headers. A chat service gets only its own fields, and pings nobody."""
    kind = _KIND_OF_EVENT.get(notice["event"]) or str(notice["event"])
    page = _PAGES.get(kind.partition("_")[0], "/console").format(quote(notice.get("id", ""), ""))
    url, text = (public_url or "").rstrip("/") + page, notice["text"]
    if format == "ntfy":
        headers = {"Content-Type": "text/plain; charset=utf-8", "Title": "Toolcrib"}
        headers |= {"Click": quote(url, "%/:[]")} if public_url else {}
        headers |= {"Priority": "high"} if notice["event"] == "urgent_message" else {}
        return text.encode(errors="replace"), headers
    body = {**notice, "kind": kind, "url": url}
    if format == "slack":
        # Mattermost and others that take Slack's format also ping on a plain @name.
        text = re.sub(r"(?<![^\W_])@", "@\u200b", escape(text, quote=False))
        text += f" <{url}|Open>" if public_url else ""
        body = {"text": text, "unfurl_links": False, "unfurl_media": False}
        body |= {"blocks": notice["blocks"]} if "blocks" in notice else {}
    elif format == "discord":
        text = re.sub(r"([\\\[\]<>*_~|`])", r"\\\1", text) + (f" <{url}>" if public_url else "")
        body = {"content": text, "allowed_mentions": {"parse": []}, "flags": _DISCORD_NO_EMBEDS}
    return dumps(body).encode(), {"Content-Type": "application/json"}


async def post(notify: Notify, notice: Notice, public_url: str | None) -> None:
    body, usual = render(notice, notify.format, public_url)
    headers = httpx.Headers(usual)
    headers.update(notify.headers)
    if notify.secret:  # as Standard Webhooks signs, with one id for all tries
        post_id, now = f"msg_{digest(notice)}", datetime.now(UTC)
        headers["webhook-id"], headers["webhook-timestamp"] = post_id, str(int(now.timestamp()))
        headers["webhook-signature"] = Webhook(notify.secret).sign(post_id, now, body.decode())
    try:
        async with (
            await http_client() as client,
            asyncio.timeout(TIMEOUT_SECONDS),
            client.stream("POST", str(notify.webhook_url), content=body, headers=headers) as reply,
        ):
            status, asked = reply.status_code, reply.headers.get("Retry-After", "")
    except (httpx.ConnectError, httpx.ProxyError) as error:
        raise Undelivered(f"could not be reached ({error})") from None
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        raise Undelivered(f"gave no answer ({type(error).__name__})") from None
    if status >= 300:
        may_pass = status in (408, 429) or status >= 500
        raise Undelivered(f"answered {status}", retry_seconds(asked) if may_pass else None)


def retry_seconds(header: str) -> float:
    """The wait that a Retry-After asks for, in seconds or as a date. 0 if it is neither."""
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(header).timestamp() - datetime.now(UTC).timestamp()
    return float(header) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header) else 0
