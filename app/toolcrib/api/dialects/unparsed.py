"""Signs that a model meant to call a tool, in a turn that holds no call. Text is never run."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from toolcrib.core import jsontext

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
