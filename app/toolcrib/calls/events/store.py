"""Events. Each is written in the transaction of what it reports, so a crash loses none."""

from typing import Any, Literal

from sqlalchemy import Connection

from toolcrib.calls.events import notices
from toolcrib.core.caller import Caller

Kind = Literal[
    "task_ready", "task_ended", "call_held", "call_ended", "inbox_message", "inbox_reply"
]


def add(db: Connection, kind: Kind, caller: Caller, id: str, **details: Any) -> None:
    """`caller` names the profile, user and conversation that the event is for."""
    if kind == "call_held":
        text = f"{caller.profile} waits for your approval of {details['tool']}"
        notices.add(db, "held_call", text, id=id, profile=caller.profile, **details)
