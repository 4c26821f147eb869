"""From a call as it came to one that can be judged: allowlist, repair, fixed values, validation."""

import re
from functools import partial
from typing import Any

from toolcrib.calls import policy
from toolcrib.calls.call import Call, ValidatedCall
from toolcrib.calls.faults import tool_faults
from toolcrib.calls.record import CallRecord
from toolcrib.calls.sizes import off_loop, off_loop_if_large
from toolcrib.core.errors import ToolError
from toolcrib.core.files import decode
from toolcrib.core.limits import RESULT_CHARS
from toolcrib.core.placeholders import fill
from toolcrib.db.rows import digest
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.repair import as_object, invalid, repair_name
from toolcrib.toolkit.schema_tool import SchemaTool
from toolcrib.toolkit.tool import Action, Tool

LISTED_REPAIRS = 20


async def validate(call: Call, tool: Tool[Any] | None, record: CallRecord) -> ValidatedCall:
    """Raises ToolError. Either way, `record` is filled in with what was learned."""
    work = partial(_validate, call, tool, record)
    with tool_faults(record.tool):
        # A check by a JSON Schema can take 0.1 s, however small the arguments.
        if isinstance(tool, SchemaTool):
            return await off_loop(work)
        return await off_loop_if_large(call.arguments, work)


def _validate(call: Call, tool: Tool[Any] | None, record: CallRecord) -> ValidatedCall:
    repairs, unreadable = record.repairs, None
    assert repairs is not None
    try:
        record.arguments = given = as_object(call.arguments, repairs, call.profile.max_json_values)
    except ToolError as error:
        # Not the error itself: through its traceback, it would keep this frame and the body.
        raw, unreadable = call.arguments, str(error)
        raw = decode(raw, "replace") if isinstance(raw, bytes) else raw
        record.arguments = raw[:RESULT_CHARS] if isinstance(raw, str) else raw

    profile, in_burst = call.profile, call.in_burst
    if tool is None:
        raise policy.denial(profile, repair_name(call.name, []))
    offered = policy.offered(profile, tool, in_burst)
    if not offered:
        raise policy.why_none(profile, tool, in_burst)
    if unreadable:
        raise invalid(unreadable)
    action = tool.choose(given, repairs, offered)
    record.action = action.name
    if action.name not in offered:
        raise policy.denial(profile, f"{tool.name}.{action.name}")
    if isinstance(tool, SchemaTool):
        tool.check_caller(call.caller)

    fixed = profile.fixed_arguments(tool.name, action.name) if profile.arguments else {}
    try:
        own = tool.repair(action, _without(given, fixed), repairs)
    finally:
        if len(repairs) > LISTED_REPAIRS:
            repairs[LISTED_REPAIRS:] = [f"and {len(repairs) - LISTED_REPAIRS} more"]
    if fixed:
        # Once more, since repair maps other spellings of a field's name back to it.
        values = _fixed_values(call, tool, action, fixed)
        overruled = (key for key in fixed if key in given and given[key] != values.get(key))
        repairs += [f"{key}: ignored, as the profile sets it" for key in overruled]
        if isinstance(tool, BuiltinTool):
            own = {name: _items_without(value, fixed) for name, value in own.items()}
        own, record.arguments = _without(own, fixed) | values, _without(given, fixed) | values
    arguments = {tool.selector: action.name, **own} if action.name else own
    valid = ValidatedCall(call, tool, action, tool.validate(action, own), arguments)
    if record.key is not None or profile.all_rules or profile.guard:
        user: list[Any] = [record.user_id] if record.user_id else []
        user += [{"group": record.group_id}] if record.group_id else []
        script = [record.parent_id] if record.parent_id else []
        record.fingerprint = digest([record.profile, record.tool, arguments, *user, *script])
    return valid


def _without(arguments: dict[str, Any], fixed: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in arguments.items() if k not in fixed} if fixed else arguments


def _items_without(value: Any, fixed: dict[str, Any]) -> Any:
    """The items of a batch, such as `memories` or `edits`, repeat the fields of a single call."""
    if not isinstance(value, list):
        return value
    return [_without(item, fixed) if isinstance(item, dict) else item for item in value]


def _fixed_values(
    call: Call, tool: Tool[Any], action: Action, fixed: dict[str, Any]
) -> dict[str, Any]:
    """Filled after repair, which could split a user's id at a comma, or read it as JSON."""
    fields = action.schema.get("properties", {})
    values = {}
    for name in fixed.keys() & fields.keys():
        try:
            value = fill(tool.repairer([]).value(fixed[name], fields[name], name), call.caller)
        except ToolError as error:
            raise policy.Refused(error.code, str(error)) from None
        if fields[name].get("type") in ("integer", "number") and isinstance(value, str):
            # Only the one spelling: the users "7" and "007" must not be one customer.
            if not re.fullmatch("0|[1-9][0-9]{0,17}", value):
                raise policy.Refused("PERMISSION_DENIED", f"The fixed {name} is no whole number.")
            value = int(value)
        values[name] = value
    return dict(sorted(values.items()))
