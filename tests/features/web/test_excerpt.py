from hypothesis import given, settings
from hypothesis import strategies as st

from toolcrib.core.jsontext import dumps
from toolcrib.features.web.passages import even_share, excerpt


@settings(derandomize=True, deadline=None)
@given(st.text('ab \n"\0東', max_size=300), st.integers(1, 20), st.integers(6, 80))
def test_parts_keep_their_limits_and_join_up(text, words, room):
    parts, offset = [], 0
    while offset is not None:
        part, offset = excerpt(text, offset, words=words, room=room)
        assert len(part.split()) <= words and len(dumps(part)) <= room + 2
        assert part or offset is None
        parts.append(part)
    assert "".join(parts) == text


def test_a_cut_falls_between_words():
    assert excerpt("one two three", 0, words=2, room=99) == ("one two ", 8)
    assert excerpt("one two three", 0, words=9, room=10) == ("one two ", 8)


def test_text_without_spaces_has_words_too():
    assert excerpt("東京" * 50, 0, words=3, room=999) == ("東京" * 3, 6)


def test_what_a_short_page_leaves_goes_to_the_long_ones():
    assert even_share([900, 10, 500], 410) == 200
    assert even_share([30, 10], 410) == 30
