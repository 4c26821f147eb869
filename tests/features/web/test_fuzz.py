"""Seeded property tests of what parses pages, headers and queries."""

from hypothesis import given, settings
from hypothesis import strategies as st

from toolcrib.documents.html.refresh import parse_refresh, script_target
from toolcrib.features.web import passages
from toolcrib.features.web.searxng import as_written

PIECES = [*"a É東\n#`[(\\;='\"<!:²1", "# ", "```", "[Page 1]", "url=", "location", "word " * 99]
texts = st.lists(st.sampled_from(PIECES), max_size=20).map("".join)
seeded = settings(derandomize=True, deadline=None, max_examples=200)


@seeded
@given(texts, texts.filter(str.strip), st.integers(0, 30))
def test_a_passage_is_the_text_at_its_offset(text, query, start):
    start = min(start, len(text))
    found, count = passages.find(text, query[:500], start)
    assert len(found) <= count
    for passage in found:
        assert passage["offset"] >= start and text.startswith(passage["text"], passage["offset"])
    assert start <= passages.section_end(text, start) <= len(text)


@seeded
@given(texts)
def test_a_redirect_names_only_what_its_text_holds(text):
    delay, target = parse_refresh(text)
    assert delay >= 0 and target in text and script_target(text) in text


@seeded
@given(texts)
def test_no_word_of_a_query_is_a_command_to_searxng(query):
    assert not any(word.startswith(("!!", "!a", ":a")) for word in as_written(query).split())
