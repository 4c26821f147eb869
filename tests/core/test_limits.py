from hypothesis import given, settings
from hypothesis import strategies as st

from toolcrib.core.jsontext import as_text
from toolcrib.core.limits import fit

long_text = st.builds(lambda text, times: text * times, st.text(max_size=4), st.integers(0, 900))
values = st.recursive(
    long_text | st.integers() | st.none(),
    lambda inner: st.lists(inner).map(lambda some: some * 20) | st.dictionaries(long_text, inner),
    max_leaves=6,
)


@settings(max_examples=60)
@given(values)
def test_a_value_is_whole_or_else_fits_and_gives_the_advice(value):
    text = as_text(fit(value, 1000, "Ask again."))
    assert len(text) <= 1000
    assert text == as_text(value) if len(as_text(value)) <= 1000 else "Ask again." in text


def test_a_cut_keeps_the_shape_and_the_small_fields():
    cut = fit({"out": "a" * 9000 + "END", "code": 3, "rows": list(range(9000))}, 2000, "More.")
    assert (cut["code"], cut["out"][-3:], cut["rows"][:2]) == (3, "END", [0, 1])
    assert "more items" in cut["rows"][-1]


def test_a_wide_object_loses_its_later_fields():
    cut = fit({f"key {n}": n for n in range(100_000)}, 2000, "More.")
    assert (cut["key 0"], "more fields" in cut["truncated"]) == (0, True)


def test_the_work_of_a_cut_is_bounded_by_the_limit_and_not_by_the_value():
    visits = 0

    class Counted(dict):
        def items(self):
            nonlocal visits
            visits += 1
            return super().items()

    value = 1
    for _ in range(4):
        value = Counted({f"k{n}": value for n in range(19)})
    assert len(fit(value, 4000, "More.")) <= 4000
    assert visits < 1.2 * (1 + 19 + 19**2 + 19**3)  # one encoding, and little else
