from urllib.parse import parse_qsl

from hypothesis import given
from hypothesis import strategies as st

from toolcrib.console.request import parse_form

PIECES = [
    "a",
    "&",
    "=",
    "+",
    "%",
    "%4",
    "%2B",
    "%ff",
    "%0D%0A",
    "\n",
    "x" * 4094,
    "%E6%B8%A9" * 500,
]


@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_a_form_reads_as_the_standard_library_reads_it(body):
    fields = parse_qsl(body, keep_blank_values=True)
    expected = [tuple(text.replace("\r\n", "\n") for text in field) for field in fields]
    assert parse_form(body.encode()) == expected
