"""What a profile may call. Listing, calling, approving and file transfer all ask `decide`."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from toolcrib.calls.call import Call, ValidatedCall
from toolcrib.calls.conversations.tracker import History
from toolcrib.calls.faults import tool_faults
from toolcrib.calls.guard import guard_rule
from toolcrib.calls.rules import AppliedRule, applied_rules, arguments_of, rules_for
from toolcrib.calls.totals.ledger import Ledger
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolError
from toolcrib.core.placeholders import fill
from toolcrib.core.profile import Profile, matches_tool
from toolcrib.toolkit.builtin import BuiltinTool, PolicySubject, RequestTool
from toolcrib.toolkit.context import RulesAllow
from toolcrib.toolkit.tool import Tool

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
    subjects: Sequence[PolicySubject] = ()
    asking: Sequence[AppliedRule] = ()
    """Every rule that asks, once for each subject that it applies to."""
    ledger: Ledger | None = None
    """What the call adds to the rules' totals."""
    rules_allow: RulesAllow | None = None
    """For the action's context."""

    @property
    def asks(self) -> bool:
        return self.verdict == "ask"


async def decide(
    valid: ValidatedCall, find: Callable[[str], Tool[Any] | None], history: History, ledger: Ledger
) -> Decision:
    """Whether a valid call runs, waits for approval, or is denied. The strictest rule wins."""
    call, tool, action = valid.call, valid.tool, valid.action.name
    profile, subjects = call.profile, list[PolicySubject]()

    async def judge(tool: Tool[Any] | None, subject: PolicySubject) -> list[AppliedRule]:
        if not (profile.all_rules or profile.guard):
            return []
        applied = await applied_rules(call, tool, subject, history, ledger)
        if profile.recalls:
            rules = rules_for(profile, subject.tool, subject.action).values()
            ledger.note(subject, rules, arguments_of(tool, subject))
        return (
            applied + await guard_rule(call, tool, subject, history) if profile.guard else applied
        )

    try:
        with tool_faults(tool.name):
            tool.screen(valid.args, call.profile)
            if isinstance(tool, BuiltinTool):
                subjects = await tool.subjects(action, valid.args, valid.context())
            own, *others = subjects or [PolicySubject(tool.name, action, valid.args)]
            found = await judge(tool, own)
            for other in others:
                if not other.rules_only:
                    _require_allowed(call, other, find(other.tool))
                found += await judge(find(other.tool), other)
    except ToolError as error:
        return Decision("deny", error)

    async def rules_allow(name: str, args: dict[str, Any]) -> bool:
        name, _, act = name.partition(".")
        # A link that a search has found is not of the model's making, so it carries nothing out.
        subject = PolicySubject(name, act, args, vouched=[args["url"]] if "url" in args else ())
        applied = await applied_rules(call, find(name), subject, history, ledger)
        # A rule that applies to this call too has been approved by the time that the call runs.
        return {each.place for each in applied} <= {each.place for each in found}

    if not found:
        return Decision("allow", subjects=subjects, ledger=ledger, rules_allow=rules_allow)
    if denying := [each for each in found if each.rule.then == "deny"]:
        ruling = _ruling(denying)
        why = ruling["reason"] or "A rule of this profile forbids this call."
        return Decision("deny", Refused("PERMISSION_DENIED", why, reason=why), ruling)
    ruling = _ruling(found)
    if isinstance(tool, RequestTool):
        why = f"{ruling['reason'] or ''} This needs approval, which only a tool call can wait for."
        return Decision("deny", Refused("PERMISSION_DENIED", why.strip()), ruling)
    return Decision(
        "ask",
        ruling=ruling,
        subjects=subjects,
        asking=found,
        ledger=ledger,
        rules_allow=rules_allow,
    )


def require_separate_users(profile: Profile, caller: Caller, tool: str) -> None:
    """Refuse to pool a user's data with the others', unless the profile says `per_user: false`."""
    if caller.user is not None and "per_user" not in profile.model_fields_set:
        raise Refused(
            "PERMISSION_DENIED",
            f"This call names a user, and {tool} keeps data. In profiles/{profile.id}.yaml, "
            "write `per_user: true` to keep each user's data apart, which leaves the earlier data "
            "to the operator, or `per_user: false` to let all users share it.",
        )


def _require_allowed(call: Call, other: PolicySubject, tool: Tool[Any] | None) -> None:
    """Raise ToolError if the call does the work of a tool that the profile could not call so."""
    if error := refusal(call.profile, other.tool, other.action, call.in_burst):
        raise error
    action = tool.actions.get(other.action) if tool else None
    required = action.schema.get("required", ()) if action else ()
    for name, fixed in call.profile.fixed_arguments(other.tool, other.action).items():
        if name in required and other.args.get(name) != fill(fixed, call.caller):
            raise Refused("PERMISSION_DENIED", f"This profile fixes the {name} of {other.tool}.")


def _ruling(found: list[AppliedRule]) -> dict[str, Any]:
    """The record of why: all the reasons, and one rule, preferably with a reason and no fault."""
    first = min(found, key=lambda each: (each.fault is not None, each.rule.reason is None))
    reasons = dict.fromkeys(each.rule.reason for each in found if each.rule.reason)
    rule = {"rule": first.place, "when": first.rule.when, "fault": first.fault}
    return {**rule, "reason": " ".join(reasons) or None}


def refusal(profile: Profile, tool: str, action: str, in_burst: bool) -> Refused | None:
    """The part of the decision that needs no arguments, and so also says what is listed."""
    stasis = profile.policy.stasis_mode
    if stasis and tool == "runtime_info":
        return None
    narrowed = profile.burst.allowed_tools if in_burst else None
    if not matches_tool(profile.allowed_tools, tool, action) or (
        narrowed is not None and not matches_tool(narrowed, tool, action)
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
    if isinstance(tool, BuiltinTool) and not tool.needs_allowlist:
        return list(tool.actions)
    return [name for name in tool.actions if not refusal(profile, tool.name, name, in_burst)]


def why_none(profile: Profile, tool: Tool, in_burst: bool) -> ToolError:
    """The error for a tool with no allowed action. An unlisted tool looks like an unknown one."""
    errors = (refusal(profile, tool.name, name, in_burst) for name in tool.actions)
    return next((e for e in errors if e and e.code != DENIED), denial(profile, tool.name))


def may_ask(profile: Profile, tool: Tool[Any]) -> bool:
    """Whether a call of this tool could be held by the guard, or by a rule that names it."""
    if any(profile.guards(tool.name, action) for action in tool.actions):
        return True
    rules = (rules_for(profile, tool.name, action).values() for action in tool.actions)
    return any(rule.then == "ask" for each in rules for rule in each)
