"""What an approver is shown of a call, so that what runs later can be held to it."""

from dataclasses import replace
from typing import Any

from toolcrib.calls.policy import Decision
from toolcrib.calls.prepare import Ready
from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.calls.store import Entry, redacted_cut
from toolcrib.core.errors import ToolError
from toolcrib.core.limits import RESULT_CHARS
from toolcrib.db.columns import json_text
from toolcrib.db.rows import digest
from toolcrib.toolkit.builtin import BuiltinTool

EXCERPT_CHARS = 16_000


async def as_shown(entry: Entry, ready: Ready, decision: Decision) -> Entry:
    """The entry with its whole arguments, its preview, and a digest of what it would do now."""
    ready.preview = await _preview(ready)
    # Its own act has the paths and addresses as they resolve now.
    effect = [ready.arguments, decision.acts[:1], ready.preview]

    def approval() -> dict[str, Any]:
        preview = redacted_cut(ready.preview, RESULT_CHARS, "The arguments have the rest.")
        found = {"shown": digest(effect), "preview": preview, "asked": entry.asked}
        if len(json_text(ready.arguments)) > RESULT_CHARS:
            advice = f"GET /operator/approvals/{entry.id} has the rest."
            found["excerpt"] = redacted_cut(ready.arguments, EXCERPT_CHARS, advice)
        return found

    return replace(
        entry,
        arguments=ready.arguments,
        claims=dict(ready.call.caller.claims) or None,
        ruling=decision.ruling or entry.ruling,
        approval=await off_loop_if_large([ready.arguments, ready.preview], approval),
    )


async def _preview(ready: Ready) -> dict[str, Any] | None:
    """The tool's preview, or its error, which the operator may fix while the call waits."""
    if not isinstance(ready.tool, BuiltinTool):
        return None
    try:
        return await ready.tool.preview(ready.args, ready.context())
    except ToolError as error:
        return {"problem": str(error)}
