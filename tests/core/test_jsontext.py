import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolcrib.core.jsontext import dumps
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
