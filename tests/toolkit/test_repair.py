import asyncio
import json
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolcrib import Args, Tool, ToolError, action
from toolcrib.toolkit.repair import as_object, repair_fields


class Item(Args):
    size: int
    note: str | None = None


class Send(Args):
    text: str
    count: int = 1
    ratio: float = 1
    urgent: bool = False
    colour: Literal["red", "Dark Blue"] = "red"
    recipients: list[str] = []
    items: list[Item] = []
    notes: list[str] = []


class Other(Args):
    query: str
    limit: int = 10
    deep: bool = False
    tags: list[str] = []


class Sample(Tool):
    name = "sample"

    @action("read")
    async def send(self, args: Send):
        return args.model_dump(exclude_unset=True)

    @action("read")
    async def other(self, args: Other):
        return "other"


def run(arguments):
    return json.loads(asyncio.run(Sample().execute(arguments)))


WHOLE = '{"action": "send", "text": "x"}'


@pytest.mark.parametrize(
    "sent", [WHOLE, json.dumps(WHOLE), f"```json\n{WHOLE}\n```", WHOLE.encode("utf-16")]
)
def test_the_object_is_taken_out_of_its_wrapping(sent):
    assert run(sent) == {"text": "x"}


@pytest.mark.parametrize(
    ("sent", "taken"),
    [
        ({"count": None, "colour": "", "recipients": ""}, {}),
        ({"query": "", "limit": 0, "deep": False, "tags": []}, {}),
        ({"query": "ignored", "limit": 10}, {}),
        ({"count": "5", "ratio": "0.5"}, {"count": 5, "ratio": 0.5}),
        ({"count": 5.0}, {"count": 5}),
        ({"urgent": "false"}, {"urgent": False}),
        ({"urgent": "True"}, {"urgent": True}),
        ({"text": 42}, {"text": "42"}),
        ({"text": ""}, {"text": ""}),
        ({"text": '{"a": [1]}'}, {"text": '{"a": [1]}'}),
        ({"action": "SEND", "colour": "dark blue"}, {"colour": "Dark Blue"}),
        ({"recipients": '["a", "b"]'}, {"recipients": ["a", "b"]}),
        ({"recipients": "a, b,"}, {"recipients": ["a", "b"]}),
        ({"notes": "tea, not coffee"}, {"notes": ["tea, not coffee"]}),
        ({"recipients": 7}, {"recipients": ["7"]}),
        ({"recipients": "1e5"}, {"recipients": ["1e5"]}),
        ({"recipients": ["a, b"]}, {"recipients": ["a, b"]}),
        ({"recipients": '"Roe, Ann" <a@x.org>'}, {"recipients": ['"Roe, Ann" <a@x.org>']}),
        (
            {"recipients": "Ann (work, new) <a@x.org>"},
            {"recipients": ["Ann (work, new) <a@x.org>"]},
        ),
        ({"items": {"size": "2", "note": None}}, {"items": [{"size": 2}]}),
        ({"items": '{"size": 2, "note": "a, b"}'}, {"items": [{"size": 2, "note": "a, b"}]}),
    ],
)
def test_values_are_read_as_the_model_meant_them(sent, taken):
    assert run({"action": "send", "text": "x", **sent}) == {"text": "x", **taken}


@pytest.mark.parametrize(
    ("sent", "named"),
    [
        (WHOLE[:-2], "whole JSON object"),
        (WHOLE + WHOLE, "whole JSON object"),
        (f"[{WHOLE}]", "one JSON object"),
        ('{"action": "send", "text": NaN}', "finite"),
        ("[" * 100_000, "64 levels"),
        ({"action": "send", "txet": "x"}, "Did you mean 'text'? send takes: text, count?"),
        ({"action": "sned"}, "Did you mean 'send'?"),
        ({"action": ["send"]}, "one of: send, other"),
        ({"action": "send"}, "text: Field required"),
        ({"action": "send", "text": None}, "text:"),
        ({"action": "send", "text": "x", "count": "many"}, "count:"),
        ({"action": "send", "text": "x", "count": 1.5}, "count:"),
        ({"action": "send", "text": "x", "recipients": '["a", "b'}, "recipients:"),
    ],
)
def test_nothing_is_completed_or_guessed(sent, named):
    result = run(sent)
    assert result["error"] == "INVALID_ARGUMENTS"
    assert named in result["message"]


awkward = st.text(min_size=1) | st.sampled_from(["5", "false", "null", "[1]", "a, b", "```x```"])
valid = st.fixed_dictionaries(
    {"text": awkward | st.just("")},
    optional={
        "count": st.integers(),
        "ratio": st.integers() | st.floats(allow_nan=False),
        "urgent": st.booleans(),
        "colour": st.sampled_from(["red", "Dark Blue"]),
        "recipients": st.lists(awkward | st.just("")),
        "items": st.lists(
            st.fixed_dictionaries({"size": st.integers()}, optional={"note": awkward})
        ),
    },
)


@given(valid)
def test_repair_never_changes_valid_arguments(arguments):
    repairs = []
    mended = repair_fields(arguments, Sample().actions["send"].schema, repairs)
    assert (repr(mended), repairs) == (repr(arguments), [])


def test_a_reply_lists_its_repairs(plain_site):
    agent = plain_site.agent()
    assert "repairs" not in agent.call("echo", message="x")
    reply = agent.post("functions.task_inbox", {"action": "list", "limit": "5", "task": "x"}).json()
    assert [repair.split(":")[0] for repair in reply["repairs"]] == ["name", "limit", "task"]
    for empty in ("", '""', "null"):
        assert agent.post("runtime_info", empty).json()["ok"] is True


def test_the_list_of_repairs_is_bounded(plain_site):
    reply = plain_site.agent().call("memory.bulk_delete", memory_ids=[1] * 500)
    assert reply["repairs"][20:] == ["and 480 more"]


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(codec=None)),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)
odd_json = st.sampled_from(
    ["1e999", "-0", "1E2", "9" * 30, "9" * 5000, '"\t"', '"\\ud800"', "[1,]"]
)


@given(
    json_values.map(json.dumps) | odd_json, st.sampled_from(['{"a":%s}', ' {"a":1,"a":%s} ', "%s"])
)
def test_a_body_reads_as_its_text_does(value, form):
    """Bytes that are well formed take a shorter way."""

    def read(raw):
        repairs = []
        try:
            return repr(as_object(raw, repairs)), repairs
        except ToolError as error:
            return error.result

    assert read((form % value).encode()) == read(form % value)
