import asyncio
import json
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

from toolcrib import Args, Tool, ToolError, action
from toolcrib.toolkit.builtin import BuiltinTool
from toolcrib.toolkit.repair import ArgsRepairer, BuiltinRepairer, as_object, repair_name
from toolcrib.toolkit.schema import LEAVE_OUT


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
        ({"recipients": 7}, {"recipients": ["7"]}),
        ({"recipients": "1e5"}, {"recipients": ["1e5"]}),
        ({"recipients": ["a, b"]}, {"recipients": ["a, b"]}),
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
    mended = ArgsRepairer(repairs).fields(arguments, Sample().actions["send"].schema)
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


class Order(Args):
    part: str
    bids: list[str] = []
    amounts: list[int] = []
    tags: list[str] = Field([], max_length=300)
    unit: Literal["Mb", "MB", "a, b"] = "MB"
    units: list[Literal["a", "b", "a, b"]] = []
    title: str = "Dr"
    retries: int | None = 3
    count: int = 1


class Check(Args):
    query: str
    warehouse: Literal["north", "south"] | None = None
    limit: int = 10
    cached: bool = True


class Stock(Tool):
    name = "stock"

    @action("external")
    async def order(self, args: Order):
        return args.model_dump(exclude_unset=True, exclude={"part"})

    @action("read")
    async def check(self, args: Check):
        return []

    @action("read")
    async def all(self):
        return []

    @action("external", destructive=True)
    async def clear(self):
        return []


def stock(action="order", **arguments):
    part = {"part": "bolt"} if action == "order" else {}
    return json.loads(asyncio.run(Stock().execute({"action": action, **part, **arguments})))


@pytest.mark.parametrize(
    ("sent", "taken"),
    [
        ({"bids": "12 EUR", "amounts": "7"}, {"bids": ["12 EUR"], "amounts": [7]}),
        ({"units": "a, b"}, {"units": ["a, b"]}),
        ({"units": "b, a"}, {"units": ["b", "a"]}),
        ({"title": ""}, {"title": ""}),
        ({"title": "None"}, {"title": "None"}),
        ({"retries": None}, {"retries": None}),
        ({"retries": "null"}, {"retries": None}),
        ({"retries": LEAVE_OUT, "count": "null", "bids": "None"}, {}),
        ({"warehouse": None, "query": "", "limit": "10", "cached": True}, {}),
        ({"warehouse": "null", "query": "bolt", "limit": 5}, {}),
    ],
)
def test_repair_keeps_a_calls_meaning(sent, taken):
    assert stock(**sent) == taken


@pytest.mark.parametrize(
    "sent",
    [
        {"amounts": "1,200"},
        {"bids": "1,200 EUR"},
        {"tags": "a, b"},
        {"unit": "mb"},
        {"warehouse": "north"},
        {"cached": False},
        {"limit": 5, "action": "clear"},
        {"part": "bolt", "action": "clear"},
        {"query": "bolt", "action": "all"},
    ],
)
def test_what_could_mean_two_things_is_refused(sent):
    result = stock(**sent)
    assert result["error"] == "INVALID_ARGUMENTS"
    assert next(iter(sent)) in result["message"]


def test_a_task_is_not_added_at_once_when_a_wait_was_asked_for(plain_site):
    agent = plain_site.agent()
    assert "'wait_seconds'" in agent.fails("task_inbox.add", task="x", wait_seconds=7200)["message"]
    assert agent.ok("task_inbox.list")["count"] == 0
    unused = {"wait_seconds": 0, "limit": 5, "status": "pending", "retry": False, "result": "N/A"}
    assert agent.ok("task_inbox.add", task="x", **unused)["status"] == "added"


@pytest.mark.parametrize("tags", [[1] * 301, "a," * 301, "a," * 500_000])
def test_too_many_items_are_refused_before_any_is_repaired(tags):
    repairs = []
    with pytest.raises(ToolError, match="tags: "):
        BuiltinRepairer(repairs).fields({"tags": tags}, Stock().actions["order"].schema)
    assert len(repairs) <= 1


def test_the_work_of_repair_is_bounded():
    assert "Over 20000 values" in stock(bids=[1] * 30_000)["message"]
    assert len(stock(bids=["1"] * 30_000)["bids"]) == 30_000


class Note(Args):
    category: str | None = None
    tags: list[str] | None = None
    new_text: str | None = None


class Notes(BuiltinTool):
    name = "notes"

    @action("read")
    async def show(self, args: Note):
        return args.model_dump(exclude_unset=True)


def test_a_built_in_tool_takes_a_list_with_commas():
    sent = {"tags": 'a, "Roe, Ann" <a@x.org>,Bo (work, new),'}
    tags = json.loads(asyncio.run(Notes().execute(sent)))["tags"]
    assert tags == ["a", '"Roe, Ann" <a@x.org>', "Bo (work, new)"]


@pytest.mark.parametrize("word", ["null", "None", "NULL", "undefined", " n/a"])
def test_a_word_for_nothing_is_no_value_of_a_built_in_tool(word):
    sent = {"category": word, "tags": [word], "new_text": word}
    assert json.loads(asyncio.run(Notes().execute(sent))) == {"new_text": word}


@pytest.mark.parametrize(
    "name", ["echo<|channel|>commentary", "functions.echo<|channel|>json", " echo\n", "echo()"]
)
def test_a_chat_templates_leavings_come_off_a_name(name):
    assert repair_name(name, []) == "echo"


def test_a_near_miss_of_a_name_is_told_the_allowed_name_and_no_other(plain_site):
    agent = plain_site.agent(allowed_tools=["echo", "task_inbox"])
    advice = f"profiles/{agent.id}.yaml -> allowed_tools"
    hints = {"toolcrib.echo": "echo", "mcp__crib__Echo": "echo", "task-inbox": "task_inbox"}
    for name in [*hints, "toolcrib.memory", "memroy", "memory"]:
        denial = {"error": "TOOL_NOT_ALLOWED", "tool": name, "how_to_enable": advice}
        hint = {"did_you_mean": hints[name]} if name in hints else {}
        assert agent.post(name, {}).json()["result"] == denial | hint
