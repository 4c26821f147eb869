"""A model's turn goes in as its SDK dumps it, and the results come out as its SDK takes them."""

import json

import pytest
from pydantic import TypeAdapter

from tests.clients import library

HELLO = {"message": "hello"}
DENIED = "TOOL_NOT_ALLOWED"


@pytest.fixture
def agent(plain_site):
    return plain_site.agent(allowed_tools=["echo", "task_inbox"])


def post(agent, turn, format="openai", **headers):
    content = turn if isinstance(turn, str | bytes) else json.dumps(turn)
    path = f"/profiles/{agent.id}/tool_calls?format={format}"
    return agent.site.http.post(path, content=content, headers=headers)


def run(agent, turn, format="openai", **headers):
    response = post(agent, turn, format, **headers)
    assert response.status_code == 200, response.text
    return response.json()


def chat_call(name, arguments, id="call_0"):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": id, "type": "function", "function": {"name": name, "arguments": text}}


def contents(results):
    return [json.loads(result["content"]) for result in results]


@pytest.mark.parametrize("format", ["openai", "openai-strict"])
def test_chat_completions(agent, format):
    chat = library("openai.types.chat")
    message = chat.ChatCompletionMessage(role="assistant", tool_calls=[chat_call("echo", HELLO)])
    dumped = message.model_dump()
    for turn in (
        {"choices": [{"message": dumped}]},
        dumped,
        (calls := dumped["tool_calls"]),
        *calls,
    ):
        [result] = run(agent, turn, format)
        assert result == {"role": "tool", "tool_call_id": "call_0", "content": "hello"}
    assert TypeAdapter(chat.ChatCompletionToolMessageParam).validate_python(result) == result


def test_responses(agent):
    types = library("openai.types.responses")
    call = types.ResponseFunctionToolCall(
        type="function_call", id="fc_1", call_id="call_1", name="echo", arguments=json.dumps(HELLO)
    )
    output = [{"type": "reasoning", "id": "rs_1", "summary": []}, call.model_dump()]
    for turn in ({"output": output}, output):
        [result] = run(agent, turn, "responses")
        assert result == {"type": "function_call_output", "call_id": "call_1", "output": "hello"}
    assert (
        TypeAdapter(types.response_input_param.FunctionCallOutput).validate_python(result) == result
    )


def test_anthropic(agent):
    use = library("anthropic.types").ToolUseBlock
    blocks = [
        {"type": "text", "text": "One moment."},
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}},
        use(type="tool_use", id="toolu_1", name="echo", input=HELLO).model_dump(),
        use(type="tool_use", id="toolu_2", name="bash", input={}).model_dump(),
    ]
    for turn in ({"role": "assistant", "content": blocks}, blocks):
        good, bad = run(agent, turn, "anthropic")
        assert good == {
            "type": "tool_result",
            "tool_use_id": "toolu_1",
            "content": "hello",
            "is_error": False,
        }
        assert (bad["tool_use_id"], bad["is_error"], DENIED in bad["content"]) == (
            "toolu_2",
            True,
            True,
        )


@pytest.mark.parametrize(
    ("by_alias", "key"), [(False, "function_response"), (True, "functionResponse")]
)
def test_gemini(agent, by_alias, key):
    types = library("google.genai.types")
    parts = [
        types.Part(text="One moment."),
        types.Part(
            function_call={"id": "a", "name": "echo", "args": HELLO}, thought_signature=b"\xff"
        ),
        types.Part(function_call={"name": "bash"}),
    ]
    response = types.GenerateContentResponse(candidates=[{"content": types.ModelContent(parts)}])
    whole = response.model_dump(mode="json", by_alias=by_alias)
    content = whole["candidates"][0]["content"]
    for turn in (whole, content, content["parts"]):
        good, bad = run(agent, turn, "gemini")
        assert good == {key: {"id": "a", "name": "echo", "response": {"output": "hello"}}}
        assert "id" not in bad[key]
        assert DENIED in types.Part(**bad).function_response.response["error"]
    good, _ = run(agent, [call.model_dump() for call in response.function_calls], "gemini")
    assert types.Part(**good).function_response.response == {"output": "hello"}


@pytest.mark.parametrize(
    ("format", "turn"),
    [
        ("openai", {"role": "assistant", "content": "Done.", "tool_calls": None}),
        ("openai", {"role": "assistant", "content": "Done."}),
        ("openai", {"choices": []}),
        ("openai", []),
        ("responses", [{"type": "message", "role": "assistant", "content": []}]),
        ("anthropic", {"role": "assistant", "content": "Done."}),
        ("gemini", {"role": "model", "parts": [{"text": "Done.", "function_call": None}]}),
        ("gemini", {"candidates": [{"content": None, "finish_reason": "SAFETY"}]}),
    ],
)
def test_a_turn_without_calls_gets_no_results(agent, format, turn):
    assert run(agent, turn, format) == []


def test_one_bad_call_fails_no_other(agent):
    calls = [
        chat_call("echo", '{"message": "cut'),
        {"id": "nameless", "function": {"name": 5}},
        "not a call",
        {"function": {"name": "functions.echo", "arguments": HELLO}},
    ]
    *bad, good = run(agent, calls)
    assert [each["error"] for each in contents(bad)] == ["INVALID_ARGUMENTS", DENIED, DENIED]
    assert (bad[1]["tool_call_id"], good["content"]) == ("nameless", "hello")


def test_writes_keep_their_order_although_the_ids_repeat(agent):
    adds = [chat_call("task_inbox", {"action": "add", "task": str(n)}) for n in range(5)]
    taken = contents(run(agent, adds + [chat_call("task_inbox", {"action": "next"})] * 5))[5:]
    assert [each["task"]["task"] for each in taken] == list("01234")


def test_a_repeated_turn_runs_once(agent):
    turn = [chat_call("task_inbox", {"action": "add", "task": task}) for task in "ab"]
    key = {"Idempotency-Key": "turn-1"}
    assert run(agent, turn, **key) == run(agent, turn, **key)
    assert agent.ok("task_inbox.list")["count"] == 2
    assert post(agent, turn[:1], **key).status_code == 409


@pytest.mark.parametrize(
    ("sent_as", "turn", "meant"),
    [
        (
            "openai",
            {"role": "assistant", "content": [{"type": "tool_use", "name": "echo"}]},
            "anthropic",
        ),
        ("openai", [{"type": "function_call", "name": "echo"}], "responses"),
        ("openai", {"role": "model", "parts": [{"functionCall": {"name": "echo"}}]}, "gemini"),
        ("anthropic", {"content": None, "tool_calls": [chat_call("echo", HELLO)]}, "openai"),
    ],
)
def test_a_turn_in_another_format_is_refused_with_the_fix(agent, sent_as, turn, meant):
    response = post(agent, turn, sent_as)
    assert response.status_code == 400
    assert f"?format={meant}" in response.json()["message"]


@pytest.mark.parametrize("body", ["", "null", "5", "{}", '{"tool_calls": [', "[" * 100 + "]" * 100])
def test_what_is_no_turn_is_refused(agent, body):
    response = post(agent, body)
    assert response.status_code == 400
    assert "not a model's turn" in response.json()["message"]


def test_a_turn_may_hold_128_calls(agent):
    assert len(run(agent, [chat_call("echo", HELLO)] * 128)) == 128
    assert post(agent, [chat_call("echo", HELLO)] * 129).status_code == 413


def test_gemini_interactions(agent):
    types = library("google.genai.interactions")
    call = {"type": "function_call", "name": "echo", "arguments": HELLO}
    earlier = [{**call, "id": "a"}, {"type": "function_result", "call_id": "a", "result": "hello"}]
    steps = [*earlier, {"type": "thought"}, {**call, "id": "b"}]
    whole = types.Interaction(id="i", status="requires_action", steps=steps).model_dump(mode="json")
    for turn in (whole, whole["steps"], whole["steps"][-1]):
        [result] = run(agent, turn, "gemini-interactions")
        step = types.FunctionResultStep(**result)
        assert (step.call_id, step.name, step.result, step.is_error) == (
            "b",
            "echo",
            "hello",
            False,
        )
    for format in ("openai", "responses", "gemini"):
        assert "?format=gemini-interactions" in post(agent, whole["steps"], format).text


def whole_turn(format, tasks, stop):
    """A response that adds these tasks, and ends for this reason."""
    adds = [{"action": "add", "task": task} for task in tasks]
    named = {"name": "task_inbox", "id": "c"}
    match format:
        case "openai":
            calls = [chat_call("task_inbox", add) for add in adds]
            return {"choices": [{"finish_reason": stop, "message": {"tool_calls": calls}}]}
        case "responses":
            call = {**named, "type": "function_call", "call_id": "c"}
            return {"status": stop, "output": [{**call, "arguments": json.dumps(a)} for a in adds]}
        case "anthropic":
            blocks = [{**named, "type": "tool_use", "input": add} for add in adds]
            return {"role": "assistant", "stop_reason": stop, "content": blocks}
        case "gemini":
            parts = [{"functionCall": {**named, "args": add}} for add in adds]
            return {"candidates": [{"finishReason": stop, "content": {"parts": parts}}]}
    steps = [{**named, "type": "function_call", "arguments": add} for add in adds]
    return {"status": stop, "steps": steps}


@pytest.mark.parametrize(
    ("format", "stop"),
    [
        ("openai", "length"),
        ("responses", "incomplete"),
        ("anthropic", "max_tokens"),
        ("gemini", "MAX_TOKENS"),
        ("gemini-interactions", "incomplete"),
    ],
)
def test_a_call_that_was_cut_off_is_not_run(agent, format, stop):
    whole, cut = run(agent, whole_turn(format, ["whole", "Delete all but"], stop), format)
    assert "added" in str(whole) and "cut off" in str(cut)
    assert [each["task"] for each in agent.ok("task_inbox.list")["tasks"]] == ["whole"]


def test_a_call_is_whole_if_text_came_after_it(agent):
    turn = whole_turn("anthropic", ["whole"], "max_tokens")
    turn["content"].append({"type": "text", "text": "And then"})
    assert run(agent, turn, "anthropic")[0]["is_error"] is False


AS_JSON = json.dumps({"name": "echo", "arguments": HELLO})


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>\n{AS_JSON}\n</tool_call>",
        "<think>Hm.</think>One moment.\n<tool_call>\n<function=echo>\n<parameter=message>",
        f"[TOOL_CALLS] [{AS_JSON}]",
        f"<|python_tag|>{AS_JSON}",
        "<|channel|>commentary to=functions.echo<|message|>{}",
        "<\uff5ctool\u2581calls\u2581begin\uff5c>echo",
        "```tool_code\necho(message='hello')\n```",
        f"```json\n{AS_JSON}\n```",
        AS_JSON,
    ],
)
def test_a_call_written_as_text_is_no_clean_stop(agent, text):
    said = [{"type": "text", "text": text}]
    for format, turn in [
        ("openai", {"choices": [{"message": {"content": text, "tool_calls": None}}]}),
        ("openai", {"role": "assistant", "content": text, "tool_calls": []}),
        ("responses", [{"type": "message", "content": [{"type": "output_text", "text": text}]}]),
        ("anthropic", {"role": "assistant", "content": said}),
        ("gemini", {"role": "model", "parts": [{"text": text}]}),
        ("gemini-interactions", {"steps": [{"type": "model_output", "content": said}]}),
    ]:
        response = post(agent, turn, format)
        assert (response.status_code, "as text" in response.text) == (400, True), format


@pytest.mark.parametrize(
    "text",
    [
        "Qwen wraps each call in a <tool_call> tag.",
        f"A call looks like this:\n```\n<tool_call>{AS_JSON}</tool_call>\n```",
        f"<think><tool_call>{AS_JSON} is not needed.</think>Done.",
        '{"name": "Ann", "age": 3}',
    ],
)
def test_talk_about_calls_is_a_clean_stop(agent, text):
    assert run(agent, {"role": "assistant", "content": text}) == []


@pytest.mark.parametrize(
    ("format", "turn", "says"),
    [
        ("gemini", {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}, "MALFORMED"),
        ("gemini", {"content": None, "finish_reason": "MALFORMED_FUNCTION_CALL"}, "MALFORMED"),
        ("openai", {"choices": [{"finish_reason": "tool_calls", "message": {}}]}, "no call"),
        (
            "openai",
            {"role": "assistant", "function_call": chat_call("echo", {})["function"]},
            "older",
        ),
    ],
)
def test_a_call_that_got_lost_is_no_clean_stop(agent, format, turn, says):
    response = post(agent, turn, format)
    assert (response.status_code, says in response.text) == (400, True)
