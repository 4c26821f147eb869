"""What an approver is shown of a call, so that only this can run once they approve."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from toolcrib.auth.identity import ANY_APPROVER, Identity
from toolcrib.calls.call import Call, ValidatedCall
from toolcrib.calls.faults import tool_faults
from toolcrib.calls.policy import Decision, Refused
from toolcrib.calls.record import CallRecord, for_log
from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.core.limits import RESULT_CHARS, fit, fits
from toolcrib.core.profile import Profile
from toolcrib.db.columns import json_text
from toolcrib.db.rows import digest
from toolcrib.toolkit.builtin import BuiltinTool

if TYPE_CHECKING:
    from toolcrib.calls.pipeline import Pipeline

EXCERPT_CHARS = 16_000
Arguments = dict[str, Any]
_NEWER_FIELDS = {"script", "render", "sheet", "range"}
"""A digest has these only if given, or a call that 0.2.0 held would seem to have changed."""


class Approval(NamedTuple):
    """A person's consent to one held call."""

    held: CallRecord
    by: Identity
    agreed: str | None
    """The `content_digest` that they consent to: as it was shown, or as they edited it."""
    edited: Sequence[str] = ()
    """The fields that they changed."""

    @property
    def speaks_for(self) -> list[str]:
        return self.by.acts_as(self.held.awaits)

    def applied_to(self, now: CallRecord) -> CallRecord:
        """The call as it was just judged, with the approvals that hold for what it would do."""
        approved = self.held.approved if now.content_digest == self.held.content_digest else {}
        if (
            self.held.content_digest is None or now.content_digest == self.agreed
        ):  # format 0001 has no digest
            approved |= dict.fromkeys(self.speaks_for, self.by.person)
        by = now.deciders or self.speaks_for  # no rule asks any more
        return replace(now, approval={**(now.approval or {}), "by": by, "approved": approved})


def for_user(held: CallRecord, profile: Profile) -> Arguments:
    """The arguments that a user confirms. The fixed ones are the operator's business."""
    fixed = profile.fixed_arguments(held.tool, held.action)
    return {name: value for name, value in held.arguments.items() if name not in fixed}


async def approve(
    pipeline: "Pipeline", profile: Profile, held: CallRecord, by: Identity, edited: Arguments | None
) -> CallRecord:
    """Send a held call through the pipeline again, with the approver's edit if there is one.

    Raises RequestError if the edit may not run. The call then stays held.
    """
    call = _call_of(held, profile)
    if edited is None:
        return await pipeline.run_approved(call, Approval(held, by, held.content_digest))

    # The profile, the settings or a file may have changed while the approver was editing.
    is_as_shown = await unchanged(pipeline, profile, held)
    call, now = await _judge_edit(pipeline, call, held, edited)
    old, new = held.arguments, now.arguments
    changed = [name for name in old | new if old.get(name, ...) != new.get(name, ...)]
    if held.asked is None and changed:
        held = replace(held, approval={**(held.approval or {}), "asked": for_log(old)})
    return await pipeline.run_approved(
        call, Approval(held, by, now.content_digest if is_as_shown else None, changed)
    )


async def unchanged(
    pipeline: "Pipeline", profile: Profile, held: CallRecord
) -> ValidatedCall | None:
    """The held call with its whole preview, if it would still do what its approver is shown."""
    valid, decision = await pipeline.judge(_call_of(held, profile))
    return (
        valid
        if valid and (await as_shown(held, valid, decision)).content_digest == held.content_digest
        else None
    )


def _call_of(held: CallRecord, profile: Profile) -> Call:
    return Call(
        held.caller,
        profile,
        held.tool,
        held.arguments,
        burst_tick=held.burst_tick,
        wait=0,
        id=held.id,
    )


async def _judge_edit(
    pipeline: "Pipeline", call: Call, held: CallRecord, edited: dict[str, Any]
) -> tuple[Call, CallRecord]:
    """The edited call, and the record as it would be shown."""
    selector = next(iter(held.arguments), "")
    call = replace(call, arguments={selector: held.action, **edited} if held.action else edited)
    valid, decision = await pipeline.judge(call)
    if decision.error:
        raise edit_refused(decision.error)
    assert valid
    if valid.action.name != held.action:
        raise RequestError(422, "INVALID_ARGUMENTS", f"An edit must keep the {selector}.")
    return call, await as_shown(held, valid, decision)


def edit_refused(error: ToolError) -> RequestError:
    """For the approver. Nothing is stored, so the call stays held as it was."""
    status = 403 if isinstance(error, Refused) or error.code == "PERMISSION_DENIED" else 422
    return RequestError(status, error.code, f"The edited call cannot run. {error}")


async def for_deciders(
    record: CallRecord, valid: ValidatedCall, decision: Decision, approval: Approval | None
) -> CallRecord:
    """The call as its deciders see it, with those of their approvals that hold for it now."""
    if approval is None:
        return await as_shown(record, valid, decision)
    return approval.applied_to(await as_shown(approval.held, valid, decision))


async def as_shown(record: CallRecord, valid: ValidatedCall, decision: Decision) -> CallRecord:
    """The record with its whole arguments, its preview, and a digest of what it would do now.

    It also sets `valid.preview`, against which an approved action checks what it does.
    """
    valid.preview = await _preview(valid)
    # The first subject has the paths and addresses as they resolve now.
    unset = _NEWER_FIELDS - valid.arguments.keys()
    resolved = [(it.tool, it.action, _without(it.args, unset)) for it in decision.subjects[:1]]
    judged_as = sorted({(it.tool, it.action) for it in decision.subjects})  # for `held` in rules

    def approval() -> dict[str, Any]:
        found = {
            "shown": digest([valid.arguments, resolved, valid.preview]),
            "preview": fit(valid.preview, RESULT_CHARS, "Its page in the console has the rest."),
            "asked": record.asked,
            "by": sorted({each.rule.by or ANY_APPROVER for each in decision.asking}),
            "by_mcp": valid.call.caller.confirms_by_mcp,
        }
        if len(json_text(valid.arguments)) > RESULT_CHARS or not fits(valid.preview, RESULT_CHARS):
            advice = f"GET /operator/approvals/{record.id} has the rest."
            found["excerpt"] = fit(valid.arguments, EXCERPT_CHARS, advice)
        return found

    return replace(
        record,
        arguments=valid.arguments,
        claims=dict(valid.call.caller.claims) or None,
        ruling={**(decision.ruling or record.ruling or {}), "judged_as": judged_as},
        approval=await off_loop_if_large([valid.arguments, valid.preview], approval),
    )


def _without(args: Any, names: set[str]) -> Any:
    return {k: v for k, v in args.items() if k not in names} if isinstance(args, dict) else args


async def _preview(valid: ValidatedCall) -> dict[str, Any] | None:
    """The tool's preview, or its error, which the operator may fix while the call waits."""
    if not isinstance(valid.tool, BuiltinTool):
        return None
    with tool_faults(valid.tool.name):
        try:
            return await valid.tool.preview(valid.args, valid.context())
        except ToolError as error:
            return {"problem": str(error)}
