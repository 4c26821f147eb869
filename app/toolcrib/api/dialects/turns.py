"""The calls in a model's turn, and the results that answer them, in each provider's shape."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from toolcrib.api.dialects.definitions import Format
from toolcrib.core.errors import RequestError

Item = dict[str, Any]


@dataclass(frozen=True)
class Asked:
    """One call of a turn."""

    name: str
    """Empty if the call names no tool. It is answered all the same: providers insist."""
    arguments: Any
    answer: Callable[[bool, str], Item]
    """From whether the call went well, and its result as text, to what the provider expects."""


def calls_in(turn: Any, format: Format) -> list[Asked]:
    """`turn` is a whole response, its message, the message's list of calls or blocks, or one call.

    Raises RequestError where "no calls" would be the wrong answer, and end an agent's loop unseen.
    """
    found = _read(turn, format.removesuffix("-strict"))
    if not any(call.name for call in found or ()):
        for other in _DIALECTS:
            if any(call.name for call in _read(turn, other) or ()):
                raise not_a_turn(f"its calls are not in the {format} format. Add ?format={other}")
    if found is None:
        raise not_a_turn(f"send the {format} message, or its list of calls, as the SDK dumps it")
    return found


def not_a_turn(why: str) -> RequestError:
    return RequestError(400, "BAD_REQUEST", f"The body is not a model's turn: {why}.")


def _read(turn: Any, dialect: str) -> list[Asked] | None:
    path, read = _DIALECTS[dialect]
    inner = turn
    for key in path:
        if isinstance(inner, dict) and key in inner:
            inner = inner[key] or []
            if key in ("choices", "candidates") and isinstance(inner, list):
                inner = inner[0] if inner else []
    if isinstance(inner, list):
        return [call for item in inner if (call := read(_object(item)))]
    if (call := read(_object(inner))) and call.name:
        return [call]
    return [] if inner is not turn or "role" in _object(turn) else None


def _chat(item: Item) -> Asked:
    def answer(ok: bool, text: str) -> Item:
        return {"role": "tool", "tool_call_id": item.get("id") or "", "content": text}

    function = _object(item.get("function"))
    return Asked(_name(function), function.get("arguments"), answer)


def _responses(item: Item) -> Asked | None:
    def answer(ok: bool, text: str) -> Item:
        return {"type": "function_call_output", "call_id": item.get("call_id"), "output": text}

    is_call = item.get("type") == "function_call"
    return Asked(_name(item), item.get("arguments"), answer) if is_call else None


def _anthropic(block: Item) -> Asked | None:
    def answer(ok: bool, text: str) -> Item:
        result = {"type": "tool_result", "tool_use_id": block.get("id")}
        return {**result, "content": text, "is_error": not ok}

    is_call = block.get("type") == "tool_use"
    return Asked(_name(block), block.get("input"), answer) if is_call else None


def _gemini(part: Item) -> Asked | None:
    """The Python SDK dumps snake_case, and all else speaks camelCase. Each is answered in kind."""
    key = "function_response" if "function_call" in part else "functionResponse"
    # `response.function_calls` lists the calls without their parts.
    bare = part if "name" in part and not {"type", "role", "arguments"} & part.keys() else None
    call = _object(part.get("function_call") or part.get("functionCall") or bare)

    def answer(ok: bool, text: str) -> Item:
        id = {"id": call["id"]} if call.get("id") else {}
        return {key: {**id, "name": _name(call), "response": {"output" if ok else "error": text}}}

    return Asked(_name(call), call.get("args"), answer) if call else None


def _object(value: Any) -> Item:
    return value if isinstance(value, dict) else {}


def _name(call: Item) -> str:
    return call["name"] if isinstance(call.get("name"), str) else ""


# The keys that lead from a whole response to its list, and the reader of one item.
_DIALECTS: dict[str, tuple[tuple[str, ...], Callable[[Item], Asked | None]]] = {
    "openai": (("choices", "message", "tool_calls"), _chat),
    "responses": (("output",), _responses),
    "anthropic": (("content",), _anthropic),
    "gemini": (("candidates", "content", "parts"), _gemini),
}
