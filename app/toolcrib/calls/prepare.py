"""The steps before anything is stored: allowlist and stasis, repair, validation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from toolcrib.calls import policy
from toolcrib.calls.call import Call
from toolcrib.calls.store import Entry
from toolcrib.core.errors import ToolError
from toolcrib.core.limits import RESULT_CHARS
from toolcrib.core.secrets import redact_fields
from toolcrib.core.text import decode
from toolcrib.toolkit.repair import as_object, invalid
from toolcrib.toolkit.tool import Action, Tool

LISTED_REPAIRS = 20


@dataclass(slots=True)
class Ready:
    """A call that may run."""

    call: Call
    tool: Tool[Any]
    action: Action
    args: Any
    arguments: dict[str, Any]
    """As repaired: what an approval shows and stores, and what a repeat is compared with."""
    needs_approval: bool


def prepare(find: Callable[[str], Tool[Any] | None], call: Call, entry: Entry) -> Ready:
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
        raw = decode(raw) if isinstance(raw, bytes) else raw
        entry.arguments = redact_fields(raw[:RESULT_CHARS]) if isinstance(raw, str) else raw

    profile, in_burst = call.profile, call.in_burst
    tool = call.route_tool or find(entry.tool)
    if tool is None:
        raise policy.denial(profile, entry.tool)
    offered = list(tool.actions) if call.route_tool else policy.offered(profile, tool, in_burst)
    if not offered:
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
    decision = policy.decide(call, tool, action.name, args)
    if decision.error:
        raise decision.error
    if decision.verdict == "ask" and call.instead:
        raise ToolError("PERMISSION_DENIED", f"This needs approval. Call {tool.name} instead.")
    return Ready(call, tool, action, args, arguments, decision.verdict == "ask")
