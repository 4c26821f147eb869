"""Which events the webhook posts, and what it says of each in each chat service's format."""

import re
from collections.abc import Collection
from html import escape
from typing import Any, Literal
from urllib.parse import quote

from toolcrib.core import times
from toolcrib.core.jsontext import dumps
from toolcrib.core.secrets import redact
from toolcrib.db.rows import AnyRow

Format = Literal["slack", "discord", "ntfy", "json"]
Notice = dict[str, Any]

_KIND_OF_RELEASED_NAME = {"held_call": "call_held", "urgent_message": "inbox_message"}
_PAGES = {"call": "/console/calls/{}", "inbox": "/console/inbox/{}", "task": "/console/tasks"}


def notice_of(event: AnyRow, kinds: Collection[str] | None) -> Notice | None:
    """The event's notice, or None if it is not posted. The default is what needs a person."""
    details = event.details
    is_urgent = event.kind == "inbox_message" and details["priority"] == "urgent"
    needs_a_person = event.kind == "call_held" or is_urgent or details.get("needs_approval")
    if not (needs_a_person if kinds is None else event.kind in kinds):
        return None
    if details.get("receiver", event.profile) != event.profile:
        return None  # the sender's copy of a task's end
    name = "urgent_message" if is_urgent else {"call_held": "held_call"}.get(event.kind, event.kind)
    # The user is left out, since the post goes to a third party.
    about = {"id": event.id, "profile": event.profile, "at": times.iso(event.at)}
    return {"text": redact(_text(event)), "event": name, **about, **redact(details)}


def _text(event: AnyRow) -> str:
    who, details = event.profile, event.details
    match event.kind:
        case "call_held":
            return f"{who} waits for your approval of {details['tool']}"
        case "call_ended":
            return f"A held call of {who} has ended: {details['state']}"
        case "inbox_message" if details["priority"] == "urgent":
            return f"Urgent, from {who}: {details['subject']}"
        case "inbox_message" if details["needs_approval"]:
            return f"{who} waits for your decision: {details['subject']}"
        case "inbox_message":
            return f"From {who}: {details['subject']}"
        case "inbox_reply":
            return f"A message from {who} was answered"
        case "task_ready":
            return f"A task is valid for {who}"
    return f"A task for {who} has ended: {details['status']}"


def render(notice: Notice, format: Format, public_url: str | None) -> tuple[bytes, dict[str, str]]:
    """A post's body and headers. Whatever an agent wrote pings nobody, and hides no link."""
    kind = _KIND_OF_RELEASED_NAME.get(notice["event"]) or str(notice["event"])
    page = _PAGES.get(kind.partition("_")[0], "/console").format(quote(notice.get("id", ""), ""))
    url = (public_url or "").rstrip("/") + page
    body, text = {**notice, "kind": kind, "url": url}, notice["text"]
    if format == "ntfy":
        headers = {"Content-Type": "text/plain; charset=utf-8", "Title": "Toolcrib"}
        headers |= {"Click": quote(url, "%/:[]")} if public_url else {}
        headers |= {"Priority": "high"} if notice["event"] == "urgent_message" else {}
        return text.encode(errors="replace"), headers
    if format == "slack":
        # Mattermost and others that take Slack's format also ping on a plain @name.
        plain = re.sub(r"(?<![^\W_])@", "@\u200b", escape(text, quote=False))
        body["text"] = f"{plain} <{url}|Open>" if public_url else plain
    elif format == "discord":
        plain = re.sub(r"([\\\[\]<>*_~|`])", r"\\\1", text)
        body["content"] = f"{plain} <{url}>" if public_url else plain
        body["allowed_mentions"] = {"parse": []}
    return dumps(body).encode(), {"Content-Type": "application/json"}
