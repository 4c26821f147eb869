"""Whatever the schema, the arguments or the turn, the answer is a result or a clear refusal."""

from contextlib import suppress

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from tests.api.dialects.providers import FORMATS
from tests.api.dialects.test_definitions import fields, names, schemas
from toolcrib import ToolError
from toolcrib.api.dialects.definitions import openapi_paths
from toolcrib.api.dialects.turns import calls_in, results_of
from toolcrib.calls.call import Reply
from toolcrib.calls.registry import define
from toolcrib.core.errors import RequestError
from toolcrib.core.profile import Profile
from toolcrib.toolkit.schema_tool import SchemaTool

PROFILE = Profile(id="any", allowed_tools=["*"])
quick = settings(max_examples=60, phases=[Phase.explicit, Phase.generate])


def values(keys, words):
    return st.recursive(
        st.sampled_from([None, True, 0, 2.5, 10**30, "", *words]),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=10,
    )


arguments = st.dictionaries(names, values(names, ["A", "null", "1,2", "[1]", '{"a": 1}']))


@quick
@given(st.dictionaries(names, schemas, min_size=1).map(lambda each: fields(**each)), arguments)
@example({"const": "A"}, {})
def test_any_schema_is_listed_and_any_arguments_are_taken_or_refused(schema, sent):
    tool = SchemaTool("any", "", schema, None)
    assert list(openapi_paths(define({tool: [""]}, PROFILE), PROFILE, {})) == ["/tools/any"]
    action = tool.actions[""]
    try:
        taken = tool.validate(action, tool.repair(action, sent, []))
    except ToolError as error:
        assert error.code in ("INVALID_ARGUMENTS", "UNAVAILABLE")
    else:
        assert tool.validate(action, taken) == taken


KEYS = "choices message tool_calls function name output content candidates parts steps type id role"


@quick
@given(values(st.sampled_from(KEYS.split()), ["function_call", "tool_use", "function_result"]))
def test_each_call_of_any_turn_gets_one_result(turn):
    for format in FORMATS:
        with suppress(RequestError):
            asked = calls_in(turn, format)
            replies = [Reply(True, "id", "fine")] * len(asked)
            assert len(results_of(asked, replies, format, vision=True)) == len(asked)


def test_a_turn_of_endless_items_is_refused():
    with pytest.raises(RequestError, match="at most 128 calls"):
        calls_in([{}] * 1_000_000, "anthropic")
