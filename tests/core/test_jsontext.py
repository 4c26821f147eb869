import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolcrib.core.jsontext import TooManyValues, as_text, check_values, dumps
from toolcrib.db.columns import json_text

values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=8,
)


@given(values)
def test_our_encoders_write_what_json_dumps_does(value):
    assert dumps(value) == json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    assert json_text(value) == json.dumps(value, separators=(",", ":"))


def test_a_reply_holds_nothing_that_a_client_would_refuse():
    assert (dumps(["\ud800"]), json_text(["\ud800"])) == ('["\ufffd"]', '["\\ud800"]')
    with pytest.raises(ValueError, match="JSON compliant"):
        dumps([float("nan")])


@given(st.text(st.characters() | st.sampled_from("\ud800\udbff\ufeff")))
def test_half_a_surrogate_pair_is_replaced_and_nothing_else_is(text):
    assert as_text(text) == re.sub("[\ud800-\udfff]", "\ufffd", text)


@given(st.text('\\",[{a', min_size=1, max_size=7), st.integers(0, 7))
def test_values_are_counted_outside_strings_only(pattern, shift):
    text = json.dumps(["x" * shift + pattern * 70_000, *range(9)])
    check_values(text, 10)
    with pytest.raises(TooManyValues, match="more than 9 "):
        check_values(text, 9)
