"""The calls in a model's turn, and the results that answer them, in each provider's shape."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic.alias_generators import to_camel

from toolcrib.api.dialects.definitions import Format
from toolcrib.api.dialects.media import Attachments, Part
from toolcrib.calls.call import Reply
from toolcrib.core import jsontext
from toolcrib.core.errors import RequestError
from toolcrib.core.jsontext import as_text
from toolcrib.core.limits import BATCH_CALLS
from toolcrib.toolkit.repair import CutOff

Item = dict[str, Any]

MAX_ITEMS = 10_000
"""Of a turn: its calls, and the blocks between them."""

# The keys that lead from a whole response to its list.
_PATHS = {
    "openai": ("choices", "message", "tool_calls"),
    "responses": ("output",),
    "anthropic": ("content",),
    "gemini": ("candidates", "content", "parts"),
    "gemini-interactions": ("steps",),
}
_STOP_KEYS = ("finish_reason", "finishReason", "stop_reason", "status")
_CUT_OFF = (
    *("length", "content_filter", "incomplete", "in_progress", "budget_exceeded", "MAX_TOKENS"),
    *("max_tokens", "model_context_window_exceeded", "refusal"),
)
SEARCHED_CHARS = 50_000
"""Of a turn's text. A search holds the GIL, and a model opens a call far sooner."""

_MALFORMED = ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS")
_PROMISE_A_CALL = ("tool_calls", "tool_use", "function_call")
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*+`", re.DOTALL)
_FENCE_START = re.compile(r"```\w{0,100}")
# How the chat templates of open models open a call.
_CALL = re.compile(
    r"""<(?:\w{1,20}:)?(?:tool_?calls?|function_calls?|tool_use)>\s*+(?:[{\[<]|\w++\s*+<arg_key>)
      | <function=[\w.-]++>
      | \[TOOL_CALLS\]\s*+(?:\[|[\w.-]++[\[{])
      | <[|\uff5c](?:python_tag|tool[_\u2581]calls?(?:[_\u2581]\w{1,20})?)[|\uff5c]>
      | \bto=functions\.\w""",
    re.VERBOSE | re.IGNORECASE,
)


class Asked(NamedTuple):
    """One call of a turn."""

    name: str
    """Empty if the call names no tool. It is answered all the same: providers insist."""
    arguments: Any
    id: Any
    """The model's own id for the call."""
    snake_case: bool = False
    """Gemini's Python SDK dumps that, and all else speaks camelCase. Each is answered in kind."""


class _Turn(NamedTuple):
    calls: list[Asked] | None
    """None if the body is no turn of this dialect."""
    stop: str
    content: Any


def calls_in(body: Any, format: Format) -> list[Asked]:
    """`body` is a whole response, its message, the message's list of calls or blocks, or one call.

    Raises RequestError where "no calls" would be the wrong answer, and end an agent's loop unseen.
    """
    turn = _read(body, format.removesuffix("-strict"))
    if not any(call.name for call in turn.calls or ()):
        for other in _PATHS:
            if any(call.name for call in _read(body, other).calls or ()):
                raise not_a_turn(f"its calls are not in the {format} format. Add ?format={other}")
        if why := missed_call(turn.stop, turn.content):
            raise RequestError(400, "BAD_REQUEST", why)
    if turn.calls is None:
        raise not_a_turn(f"send the {format} message, or its list of calls, as the SDK dumps it")
    return turn.calls


def results_of(
    asked: Sequence[Asked], replies: Sequence[Reply], format: Format, vision: bool
) -> list[Item]:
    """What to append to the conversation."""
    dialect = format.removesuffix("-strict")
    attachments = Attachments(dialect, vision)
    results, after = [], list[Part]()
    for number, (call, reply) in enumerate(zip(asked, replies, strict=True), 1):
        parts, notes = attachments.split(reply.files)
        text = "\n".join([as_text(reply.result), *notes])
        results.append(_answer(call, dialect, reply.ok, text, parts))
        if parts and dialect == "openai":  # its tool messages take only text
            label = f"Files from the result of tool call {number}, not from the user:"
            after += [{"type": "text", "text": label}, *parts]
    return [*results, {"role": "user", "content": after}] if after else results


def not_a_turn(why: str) -> RequestError:
    return RequestError(400, "BAD_REQUEST", f"The body is not a model's turn: {why}.")


def _read(body: Any, dialect: str) -> _Turn:
    inner, content, stop = body, body, _stop(body)
    for key in _PATHS[dialect]:
        if isinstance(inner, dict) and key in inner:
            inner = inner[key] or []
            if key in ("choices", "candidates") and isinstance(inner, list):
                inner = inner[0] if inner else []
            content, stop = content if key == "tool_calls" else inner, stop or _stop(inner)
    if isinstance(inner, list):
        return _Turn(_calls([_object(item) for item in inner], dialect, stop), stop, content)
    if (calls := _calls([_object(inner)], dialect, stop)) and calls[0].name:
        return _Turn(calls, stop, content)
    is_turn = inner is not body or "role" in _object(body)
    return _Turn([] if is_turn else None, stop, content)


def _calls(items: list[Item], dialect: str, stop: str) -> list[Asked]:
    if len(items) > MAX_ITEMS:
        raise RequestError(413, "TOO_LARGE", f"Send one turn, of at most {BATCH_CALLS} calls.")
    # A stored Gemini interaction holds its earlier calls too, each with its result.
    answered = {str(item.get("call_id")) for item in items if item.get("type") == "function_result"}
    calls = []
    for item in items:
        if (call := _call_in(item, dialect)) and str(item.get("id")) not in answered:
            if _stop(item) in _CUT_OFF or (item is items[-1] and stop in _CUT_OFF):
                call = call._replace(arguments=CutOff(as_text(call.arguments)))
            calls.append(call)
    return calls


def _stop(node: Any) -> str:
    reasons = (_object(node).get(key) for key in _STOP_KEYS)
    return next((reason for reason in reasons if isinstance(reason, str)), "")


def _call_in(item: Item, dialect: str) -> Asked | None:
    match dialect, item.get("type"):
        case "openai", _:
            function = _object(item.get("function"))
            return Asked(_name(function), function.get("arguments"), item.get("id"))
        case "responses", "function_call" if not _is_step(item):
            return Asked(_name(item), item.get("arguments"), item.get("call_id"))
        case "anthropic", "tool_use":
            return Asked(_name(item), item.get("input"), item.get("id"))
        case "gemini-interactions", "function_call" if "call_id" not in item:
            return Asked(_name(item), item.get("arguments"), item.get("id"))
        case "gemini", _ if "role" not in item:
            # `response.function_calls` lists the calls without their parts.
            bare = "name" in item and not {"type", "arguments"} & item.keys() and item
            if call := _object(item.get("function_call") or item.get("functionCall") or bare):
                return Asked(_name(call), call.get("args"), call.get("id"), "function_call" in item)
    return None


def _is_step(call: Item) -> bool:
    """Whether a `function_call` is of Gemini's Interactions API, and not of the Responses API."""
    return "id" in call and "call_id" not in call and isinstance(call.get("arguments"), dict)


def _answer(call: Asked, dialect: str, ok: bool, text: str, parts: list[Part]) -> Item:
    match dialect:
        case "openai":
            return {"role": "tool", "tool_call_id": call.id or "", "content": text}
        case "responses":
            output = _content(text, parts, "input_text")
            return {"type": "function_call_output", "call_id": call.id, "output": output}
        case "anthropic":
            result = {"type": "tool_result", "tool_use_id": call.id}
            return {**result, "content": _content(text, parts), "is_error": not ok}
        case "gemini-interactions":
            result = {"type": "function_result", "call_id": call.id, "name": call.name}
            return {**result, "result": _content(text, parts), "is_error": not ok}
    spell: Callable[[str], str] = str if call.snake_case else to_camel
    result = {"id": call.id} if call.id else {}
    result |= {"name": call.name, "response": {"output" if ok else "error": text}}
    if blobs := [{spell(key): value for key, value in blob.items()} for blob in parts]:
        result["parts"] = [{spell("inline_data"): blob} for blob in blobs]
    return {spell("function_response"): result}


def _content(text: str, parts: list[Part], kind: str = "text") -> str | list[Part]:
    return [{"type": kind, "text": text}, *parts] if parts and text else parts or text


def _object(value: Any) -> Item:
    return value if isinstance(value, dict) else {}


def _name(call: Item) -> str:
    return call["name"] if isinstance(call.get("name"), str) else ""


def missed_call(stop: str, content: Any) -> str | None:
    """Why this turn is no clean stop, with the fix. `stop` is the provider's reason for its end."""
    if stop in _MALFORMED:
        return f"The model's call was refused by its provider ({stop}). Ask the model again."
    if isinstance(content, dict) and content.get("function_call"):
        return "The turn has the older `function_call`. Pass the definitions as `tools=`."
    if _has_call_as_text(content):
        return (
            "The model wrote a tool call as text, and text is never run. Turn on the tool-call"
            " parser of the server that runs the model, or ask the model again."
        )
    if stop in _PROMISE_A_CALL:
        return f"The turn ended with '{stop}', but holds no call. Ask the model again."
    return None


def _texts(content: Any) -> Iterator[str]:
    """What the model said, in a message, block or part of any format. Its thoughts are not."""
    if isinstance(content, str):
        yield content
    elif isinstance(content, list):
        for item in content:
            yield from _texts(item)
    elif isinstance(content, dict):
        is_thought = content.get("thought") or content.get("type") in ("reasoning", "thought")
        if not is_thought and content.get("type") != "user_input":
            yield from _texts([content.get(key) for key in ("content", "parts", "text")])


def _has_call_as_text(content: Any) -> bool:
    room = SEARCHED_CHARS
    for whole in _texts(content):
        text = whole.rpartition("</think>")[2].strip()
        if (start := _FENCE_START.match(text)) and text.find("```", 3) == len(text) - 3:
            if text.startswith(("```tool_code", "```tool_call")):
                return True
            text = text[start.end() : -3]
        if _is_json_call(text) or _CALL.search(_CODE.sub("", text[:room])):
            return True
        if (room := room - len(text) - 1) <= 0:
            break
    return False


def _is_json_call(text: str) -> bool:
    with suppress(ValueError):
        match jsontext.loads(text):
            case [{"name": str(), **rest}, *_] | {"name": str(), **rest}:
                return rest.keys() - {"id", "type"} in ({"arguments"}, {"parameters"})
    return False
