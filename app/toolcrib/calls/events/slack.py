"""A held call as a Slack message with buttons. `api.slack` takes the presses."""

from typing import Annotated, Any

from pydantic import Field

from toolcrib.auth.identity import Identity, Role
from toolcrib.calls.record import CallRecord
from toolcrib.core.config import StrictModel
from toolcrib.core.jsontext import readable
from toolcrib.core.limits import is_surely_longer
from toolcrib.core.secrets import redact
from toolcrib.toolkit.tool import NotBlank

Block = dict[str, Any]

SECTION_CHARS = 3000


class SlackApprover(StrictModel):
    if_blank = {"profiles": []}

    name: Annotated[str, Field(max_length=100), NotBlank]
    """Recorded with each decision."""
    roles: tuple[Role, ...] = ()
    """The roles that a rule's `by` may name."""
    profiles: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The profiles whose calls they decide. Unset: all."""


class Slack(StrictModel):
    signing_secret: Annotated[str, NotBlank] = Field(repr=False)
    """The Slack app's signing secret."""
    approvers: dict[str, SlackApprover] = {}
    """Who may decide, by their Slack member ids."""

    def identity_of(self, member: str) -> Identity | None:
        if (it := self.approvers.get(member)) is None:
            return None
        return Identity("approver", it.name, f"slack:{member}", None, it.profiles, roles=it.roles)


def section(text: str) -> Block:
    """As plain text, in which Slack finds no markup, link or mention."""
    return {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}


def describe(held: CallRecord) -> list[Block]:
    """All that an approver decides on. Nothing, if that is too long, or holds a secret."""
    shown = {"Arguments": held.arguments, "It would do": (held.approval or {}).get("preview")}
    if is_surely_longer(shown, 2 * SECTION_CHARS) or redact(shown) != shown:
        return []
    who = f"A script of {held.profile}" if held.parent_id else held.profile
    lines = [
        f"{who} asks to call {held.name}.",
        held.user_id and f"User: {readable(held.user_id)}",
        (reason := (held.ruling or {}).get("reason")) and f"Reason: {reason}",
        held.asked is not None and "An approver has edited it.",
    ]
    texts = ["\n".join(line for line in lines if line)]
    texts += [f"{name}: {readable(value)}" for name, value in shown.items() if value is not None]
    return [] if max(map(len, texts)) > SECTION_CHARS else [section(text) for text in texts]


def buttons(held: CallRecord) -> list[Block]:
    elements = [
        {
            "type": "button",
            "action_id": action,
            "text": {"type": "plain_text", "text": action.title()},
            "style": style,
            "value": f"{held.id} {held.shown}",
        }
        for action, style in [("approve", "primary"), ("reject", "danger")]
    ]
    waits = section(f"Waits for: {', '.join(held.awaits)}")
    return [waits, {"type": "actions", "elements": elements}]
