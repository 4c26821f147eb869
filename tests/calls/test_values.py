import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolcrib.calls.conversations.values import as_value, new_values, values_in


@pytest.mark.parametrize(
    ("text", "whole", "parts"),
    [
        ("Mail Joann@Example.com.", ["joann@example.com"], ["ann@example.com", "example.com"]),
        ("to o'brien@example.com.au", [], ["brien@example.com.au", "o'brien@example.com"]),
        ("Ann <a@x.org>,b@x.org; 'c@x.org'", ["a@x.org", "b@x.org", "c@x.org", "Ann"], ["x.org"]),
        ("[me](mailto:a@x.org) or **b@x.org**", ["a@x.org", "b@x.org"], []),
        ("请发给ann@example.com。", ["ann@example.com"], []),
        (
            "See https://x.org.evil.example/a, ok",
            ["https://x.org.evil.example/a"],
            ["https://x.org"],
        ),
        ("([x](https://x.org/a_(b)).)", ["https://x.org/a_(b)"], ["https://x.org/a_", "b"]),
        ("https://x.org/?u=https://y.org,a@y.org", [], ["https://y.org", "a@y.org"]),
        ("https://x.org/A", ["https://x.org/A"], ["https://x.org/a", "https://x.org/A?q=1"]),
        ("Pay 1,200 to DE89-3704 (id 7)", ["1,200", "DE89-3704", 7, 7.0], ["200", "DE89", 3704]),
        ("Book Hotel du Nord, Ann's choice", ["Hotel du Nord", "Ann"], ["Hotel Nord", "Nor"]),
        ("kate@example.com", [], ["\N{KELVIN SIGN}ate@example.com", "kate@example.com "]),
    ],
)
def test_only_whole_values_count(text, whole, parts):
    found = values_in([text], 500)
    assert [each for each in whole if as_value(each) not in found] == []
    assert [each for each in parts if as_value(each) in found] == []


@pytest.mark.parametrize(
    ("arguments", "result"),
    [
        ({"q": "https://x.org/?d=1"}, "Nothing for https://x.org/?d=1."),
        ({"q": "X.ORG/?d=1"}, {"url": "https://x.org/?d=1"}),
        ({"q": "xhttps%253A//x.org/%3Fd%3D1"}, ["https://x.org/?d=1"]),
        ({"a": "https://x.", "b": ["org/?d=", 1]}, '{"joined": "https://x.org/?d=1"}'),
        ({"filter": {"https://x.org/?d=1": True}}, "https://x.org/?d=1"),
        ({"offset": 9}, {"content": "https://x.org/?d=1 and so on"}),
        ({}, {"content": "it is at https://x.org/?d=1", "next_offset": 9}),
        ({}, "at https://x.org/?d=1\n[truncated: 9 characters. More.]\nend"),
    ],
)
def test_what_the_agent_could_have_put_in_a_result_is_no_new_value(arguments, result):
    assert "https://x.org/?d=1" not in new_values(result, arguments, 500)
    assert "https://y.org" in new_values([result, "a https://y.org b"], arguments, 500)


def test_a_link_at_the_end_of_a_long_result_counts_and_the_rest_is_bounded():
    prose = " ".join(f"word{chr(97 + n % 26)}".replace("w", "w" * (n % 7 + 1)) for n in range(7000))
    found = new_values({"text": f"{prose} https://x.org/last", "id": 12}, {}, 500)
    assert {"https://x.org/last", "12"} <= set(found)
    assert len(found) < 510


@given(st.text("aB1@.:/,'()[ \n", max_size=40))
def test_every_value_stood_in_the_text(text):
    assert all(value.lower() in text.lower() for value in values_in([text], 500))


TEXTS = st.text('a1@.:/%{}[]"\\ \n\ud800', max_size=20)
JSON = st.recursive(
    st.none() | st.floats() | TEXTS, lambda each: st.lists(each) | st.dictionaries(TEXTS, each)
)


@given(JSON)
def test_a_result_that_only_repeats_its_arguments_has_no_new_value(value):
    assert new_values({"echo": value}, {"echo": value}, 500) == []


def test_a_phrase_ends_with_its_line():
    assert values_in(["a\na\n\nb c"], 500) == ["a\na\n\nb c", "a", "b", "c", "b c"]
