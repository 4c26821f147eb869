"""The steps before anything is stored: allowlist and stasis, repair, validation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from toolcrib.calls import policy
from toolcrib.calls.call import Call
from toolcrib.calls.store import Entry
from toolcrib.core import jsontext
from toolcrib.core.errors import ToolError
from toolcrib.core.limits import RESULT_CHARS
from toolcrib.core.profile import names_call
from toolcrib.core.secrets import redact_fields
from toolcrib.sources.mcp.mounts import Mounts
from toolcrib.toolkit.repair import as_object, invalid
from toolcrib.toolkit.tool import Action, Tool

LISTED_REPAIRS = 20


@dataclass(slots=True)
class Ready:
    """A call that may run."""

    call: Call
    action: Action
    args: Any
    arguments: dict[str, Any]
    """As repaired: what an approval shows and stores, and what a repeat is compared with."""
    needs_approval: bool


def prepare(tools: Mapping[str, Tool], mounts: Mounts, call: Call, entry: Entry) -> Ready:
    """Raises ToolError. Either way, `entry` is filled in with what was learned."""
    repairs = entry.repairs = []
    if entry.tool.startswith("functions."):
        entry.tool = entry.tool.removeprefix("functions.")
        repairs.append(f"name: read as '{entry.tool}'")
    unreadable = None
    try:
        entry.arguments = given = as_object(call.arguments, repairs)
    except ToolError as error:
        # Not the error itself: through its traceback, it would keep this frame and the body.
        raw, unreadable = call.arguments, str(error)
        raw = jsontext.decode(raw) if isinstance(raw, bytes) else raw
        entry.arguments = redact_fields(raw[:RESULT_CHARS]) if isinstance(raw, str) else raw

    profile, in_burst = call.profile, call.burst_tick is not None
    tool = tools.get(entry.tool) or mounts.stand_in(entry.tool)
    if tool is None:
        raise policy.denial(profile, entry.tool)
    if not (offered := policy.offered(profile, tool, in_burst)):
        raise policy.why_none(profile, tool, in_burst)
    if unreadable:
        raise invalid(unreadable)
    action = tool.choose(given, repairs, offered)
    entry.action = action.name
    if action.name not in offered:
        raise policy.denial(profile, f"{tool.name}.{action.name}")

    try:
        own = tool.repair(action, given, repairs)
    finally:
        if len(repairs) > LISTED_REPAIRS:
            repairs[LISTED_REPAIRS:] = [f"and {len(repairs) - LISTED_REPAIRS} more"]
    arguments = {tool.selector: action.name, **own} if action.name else own
    args = tool.validate(action, own)
    if needs_approval := names_call(profile.require_approval, tool.name, action.name):
        tool.screen(args, profile)
    return Ready(call, action, args, arguments, needs_approval)
