"""Seeded random input for the parsers of directives, documents, notes and cron."""

from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from toolcrib.calls.record import CallRecord
from toolcrib.documents.headings import headings
from toolcrib.features.continuation.tool import _nested, _with_new, _with_section
from toolcrib.features.directives.sections import parse
from toolcrib.features.memory.erasure import ERASED, Copies
from toolcrib.features.memory.folders import passages
from toolcrib.features.tasks.timing import next_firing


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=30).map("".join)


MARKDOWN = made_of(
    *("\n## A\n", "\n# A\n", "## ", "##", "\n", "\r", "\r\n", "\n```", "\n~~~", "`", "<!--", "-->"),
    *("> ", "- ", "    ", "\t", "===", "word", "\0", "\ufeff", "\u2028"),
)
CRON_FIELD = st.lists(
    st.sampled_from([*"*/,-#?LW0159", "31", "60", "MON", "FEB", "²", "٣"]), min_size=1, max_size=3
).map("".join)


@given(MARKDOWN)
def test_every_directive_has_a_body_and_an_id_of_its_own(text):
    sections = parse("shared", text)[0]
    assert all(section.body.strip() for section in sections)
    assert len({section.entry["id"] for section in sections}) == len(sections)


@given(MARKDOWN, MARKDOWN)
def test_an_appended_entry_is_a_section_after_the_old_text(text, content):
    appended = _with_new(text, "Entry", content)
    assert appended.startswith(text)
    assert "Entry" in [heading.title for heading in headings(appended)]


@given(MARKDOWN, MARKDOWN)
def test_a_section_that_is_replaced_again_keeps_nothing_of_its_content(text, content):
    once = _with_section(text, "A", _nested(f"{content}\nleft over", "A"))
    assert "left over" not in _with_section(once, "A", "new")


@given(MARKDOWN)
def test_no_passage_is_blank_and_none_loses_a_word(text):
    found = passages(text)
    assert all(passage.strip() for passage in found)
    assert "".join(found).count("word") >= text.count("word")


@given(st.text(min_size=1).filter(str.strip), st.text())
def test_any_text_is_erased_from_the_call_that_added_it(text, raw):
    copies = Copies("id", [text])
    for arguments in ({"text": text}, {"memory_id": "id", "text": raw}):
        assert copies.erased_from(CallRecord("p", "memory", arguments))["arguments"] == ERASED


@given(st.lists(st.just("*") | CRON_FIELD, min_size=5, max_size=5).map(" ".join))
def test_cron_fires_later_or_is_refused(repeat):
    after = 1_800_000_000_000_000
    with suppress(ValueError):
        assert next_firing(repeat, "Europe/Oslo", after) > after
