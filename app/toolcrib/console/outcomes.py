"""The label and colour that show how a call ended."""

from typing import Any, NamedTuple


class Outcome(NamedTuple):
    label: str
    tone: str = ""


_OF_STATE = {
    "pending_approval": Outcome("held", "warn"),
    "unknown": Outcome("unknown", "bad"),
}
_OF_ERROR = {
    "TOOL_NOT_ALLOWED": Outcome("denied", "warn"),
    "PERMISSION_DENIED": Outcome("denied", "warn"),
    "STASIS": Outcome("denied", "warn"),
    "RATE_LIMITED": Outcome("limited", "warn"),
    "SKIPPED": Outcome("skipped"),
    "OUTCOME_UNKNOWN": Outcome("unknown", "bad"),
}
# A call can succeed, as far as the model is told, and yet not do what it was made for.
_OF_STATUS = {
    "partial": Outcome("partial", "warn"),
    "awaiting_confirmation": Outcome("not sent"),
    "pending_approval": Outcome("repeat"),
}


def outcome(call: dict[str, Any]) -> Outcome:
    """`call` is a call's record, as the operator's routes give it."""
    result = call.get("result")
    result = result if isinstance(result, dict) else {}
    if call["state"] != "done":
        return _OF_STATE.get(call["state"], Outcome(call["state"]))
    if not call["ok"]:
        return _OF_ERROR.get(str(result.get("error")), Outcome("failed", "bad"))
    if result.get("timed_out") is True:
        return Outcome("timed out", "warn")
    if type(code := result.get("exit_code")) is int and code:
        return Outcome(f"exit {code}", "warn")
    return _OF_STATUS.get(str(result.get("status")), Outcome("ok", "good"))
