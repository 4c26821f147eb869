"""What a profile may call. Listing and calling ask the same function: `decide`."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from toolcrib.calls.call import Call
from toolcrib.core.config import Source
from toolcrib.core.errors import ConfigError, ToolError, did_you_mean
from toolcrib.core.profile import Profile, names_call
from toolcrib.toolkit.tool import Tool

DENIED = "TOOL_NOT_ALLOWED"


def denial(profile: Profile, name: str) -> ToolError:
    return ToolError(
        DENIED, tool=name, how_to_enable=f"profiles/{profile.id}.yaml -> allowed_tools"
    )


class Decision(NamedTuple):
    verdict: Literal["allow", "ask", "deny"]
    error: ToolError | None = None
    """What a denied call answers."""


def decide(call: Call, tool: Tool[Any], action: str, args: Any) -> Decision:
    """Whether a call with these validated arguments runs, waits for approval, or is denied."""
    profile = call.profile
    if not call.route_tool and (error := refusal(profile, tool.name, action, call.in_burst)):
        return Decision("deny", error)
    try:
        tool.screen(args, profile)
    except ToolError as error:
        return Decision("deny", error)
    return Decision("ask" if names_call(profile.require_approval, tool.name, action) else "allow")


def refusal(profile: Profile, tool: str, action: str, in_burst: bool) -> ToolError | None:
    """The part of `decide` that needs no arguments, and so also says what is listed."""
    stasis = profile.policy.stasis_mode
    if stasis and tool == "runtime_info":
        return None
    narrowed = profile.burst.allowed_tools if in_burst else None
    if not names_call(profile.allowed_tools, tool, action) or (
        narrowed is not None and not names_call(narrowed, tool, action)
    ):
        return denial(profile, f"{tool}.{action}" if action else tool)
    if stasis:
        message = "You are in stasis: only runtime_info works until policy.stasis_mode is off."
        return ToolError("STASIS", message)
    block = getattr(profile, tool) if tool in ("memory", "directives") else None
    if block and not block.enabled:
        return ToolError("PERMISSION_DENIED", f"This profile sets {tool}.enabled to false.")
    return None


def offered(profile: Profile, tool: Tool, in_burst: bool) -> list[str]:
    """The actions that this profile may call."""
    return [name for name in tool.actions if not refusal(profile, tool.name, name, in_burst)]


def why_none(profile: Profile, tool: Tool, in_burst: bool) -> ToolError:
    """The answer of a tool with no action on offer. Unlisted, it is that of an unknown tool."""
    errors = (refusal(profile, tool.name, name, in_burst) for name in tool.actions)
    return next((e for e in errors if e and e.code != DENIED), denial(profile, tool.name))


def check_names(
    profile: Profile, source: Source, tools: Mapping[str, Tool], mounted: Callable[[str], bool]
) -> list[ConfigError]:
    """Raise for a restriction that would restrict nothing. Return the other slips as warnings."""
    pairs = [(tool.name, action) for tool in tools.values() for action in tool.actions]
    known = {*tools, *(f"{tool}.{action}" for tool, action in pairs if action)}
    warnings = []
    for key in ("require_approval", "allowed_tools"):
        for index, pattern in enumerate(getattr(profile, key)):
            excludes = key == "allowed_tools" and pattern.startswith("!")
            name = pattern[1:].strip() if excludes else pattern
            if not any(names_call([name], *pair) for pair in pairs) and not mounted(name):
                hint = (
                    did_you_mean(name, known) or " Correct it, or restart if it is new in tools/."
                )
                fault = source.fault([key, index], f"{key}: no tool is called '{name}'.{hint}")
                if excludes or key == "require_approval":
                    raise fault
                warnings.append(fault)
    return warnings
