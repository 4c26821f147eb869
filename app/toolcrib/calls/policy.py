"""What a profile may call. Listing, calling, approving and file transfer all ask `decide`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from toolcrib.calls.conversations.tracker import History
from toolcrib.calls.placeholders import fill
from toolcrib.calls.rules import AppliedRule, Subject, applied_rules, rules_for
from toolcrib.core.errors import ToolError
from toolcrib.core.profile import Profile, names_call
from toolcrib.toolkit.builtin import Act, BuiltinTool
from toolcrib.toolkit.schema_tool import names_of
from toolcrib.toolkit.tool import Tool

if TYPE_CHECKING:
    from toolcrib.calls.prepare import Ready

DENIED = "TOOL_NOT_ALLOWED"


class Refused(ToolError):
    """The profile's own answer to a call, which holds nothing from a tool."""


def denial(profile: Profile, name: str) -> Refused:
    return Refused(DENIED, tool=name, how_to_enable=f"profiles/{profile.id}.yaml -> allowed_tools")


class Decision(NamedTuple):
    verdict: Literal["allow", "ask", "deny"]
    error: ToolError | None = None
    """What a denied call answers."""
    ruling: dict[str, Any] | None = None
    """The rule that asks or denies, for the call's record."""
    acts: Sequence[Act] = ()


async def decide(
    ready: "Ready", find: Callable[[str], Tool[Any] | None], history: History
) -> Decision:
    """Whether a prepared call runs, waits for approval, or is denied. The strictest rule wins."""
    call, tool, action = ready.call, ready.tool, ready.action.name
    acts: Sequence[Act] = ()
    try:
        tool.screen(ready.args, call.profile)
        if isinstance(tool, BuiltinTool):
            acts = await tool.acts(action, ready.args, ready.context())
        args = acts[0].args if acts else ready.args
        subjects = [Subject(tool, names_of(tool), action, args, call.unknown)]
        subjects += [_subject_of(ready, act, find(act.tool)) for act in acts[1:]]
    except ToolError as error:
        return Decision("deny", error)
    if not call.profile.all_rules:
        return Decision("allow", acts=acts)

    found = [each for subject in subjects for each in await applied_rules(call, subject, history)]
    if denying := [each for each in found if each.rule.then == "deny"]:
        ruling = _ruling(denying)
        why = ruling["reason"] or "A rule of this profile forbids this call."
        return Decision("deny", Refused("PERMISSION_DENIED", why, reason=why), ruling)
    if found and call.instead:
        ruling = _ruling(found)
        why = f"{ruling['reason'] or ''} This needs approval, which only a tool call can wait for."
        return Decision("deny", Refused("PERMISSION_DENIED", why.strip()), ruling)
    return Decision("ask", None, _ruling(found), acts) if found else Decision("allow", acts=acts)


def _subject_of(ready: "Ready", act: Act, tool: Tool[Any] | None) -> Subject:
    """The call as another tool's. Raises ToolError if the profile could not call that tool."""
    call = ready.call
    if error := refusal(call.profile, act.tool, act.action, call.in_burst):
        raise error
    action = tool.actions.get(act.action) if tool else None
    required = action.schema.get("required", ()) if action else ()
    for name, fixed in call.profile.fixed_arguments(act.tool, act.action).items():
        if name in required and act.args.get(name) != fill(fixed, call.caller):
            raise Refused("PERMISSION_DENIED", f"This profile fixes the {name} of {act.tool}.")
    return Subject(tool, (act.tool,), act.action, act.args)


def _ruling(found: list[AppliedRule]) -> dict[str, Any]:
    """The record of why: all the reasons, and one rule, preferably with a reason and no fault."""
    first = min(found, key=lambda each: (each.fault is not None, each.rule.reason is None))
    reasons = dict.fromkeys(each.rule.reason for each in found if each.rule.reason)
    rule = {"rule": first.place, "when": first.rule.when, "fault": first.fault}
    return {**rule, "reason": " ".join(reasons) or None}


def refusal(
    profile: Profile, names: str | tuple[str, ...], action: str, in_burst: bool
) -> Refused | None:
    """The part of the decision that needs no arguments, and so also says what is listed."""
    tool, stasis = names if isinstance(names, str) else names[0], profile.policy.stasis_mode
    if stasis and tool == "runtime_info":
        return None
    narrowed = profile.burst.allowed_tools if in_burst else None
    if not names_call(profile.allowed_tools, names, action) or (
        narrowed is not None and not names_call(narrowed, names, action)
    ):
        return denial(profile, f"{tool}.{action}" if action else tool)
    if stasis:
        message = "You are in stasis: only runtime_info works until policy.stasis_mode is off."
        return Refused("STASIS", message)
    block = getattr(profile, tool) if tool in ("memory", "directives") else None
    if block and not block.enabled:
        return Refused("PERMISSION_DENIED", f"This profile sets {tool}.enabled to false.")
    return None


def offered(profile: Profile, tool: Tool, in_burst: bool) -> list[str]:
    """The actions that this profile may call."""
    return [name for name in tool.actions if not refusal(profile, names_of(tool), name, in_burst)]


def why_none(profile: Profile, tool: Tool, in_burst: bool) -> ToolError:
    """The error for a tool with no allowed action. An unlisted tool looks like an unknown one."""
    errors = (refusal(profile, names_of(tool), name, in_burst) for name in tool.actions)
    return next((e for e in errors if e and e.code != DENIED), denial(profile, tool.name))


def may_ask(profile: Profile, tool: Tool[Any]) -> bool:
    """Whether a call of this tool could be held by a rule that names it."""
    rules = (rules_for(profile, names_of(tool), action).values() for action in tool.actions)
    return any(rule.then == "ask" for each in rules for rule in each)
