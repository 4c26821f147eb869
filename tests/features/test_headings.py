import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from toolcrib.documents.headings import fences, headings, lines_of, open_fence

MARGINS = ["", "", "", " ", "  ", "    ", "\t", "> ", "- ", "1. "]
CONTENTS = ["## é", "# T", "##", "##x", "##\vx", "```", "````py", "~~~", "```\t", "---", "text", ""]
ODD = ["<div>", "<!--", "[a]: b", "\0", "\ufeff## x", "\ud800", "\f", "\u2028"]


def documents(contents):
    parts = (MARGINS, contents, ["\n", "\r\n", "\r"])
    line = st.tuples(*map(st.sampled_from, parts)).map("".join)
    return st.lists(line, max_size=12).map("".join)


def test_only_a_heading_with_hashes_at_the_top_level_starts_a_section():
    text = "<div>\n## A\nunder\n---\n> ## quoted\n- ## listed\n\n```\n## code\n```\n  ## é B ##\nb"
    found = [(each.title, each.line, each.end) for each in headings(text)]
    assert found == [("A", 1, 10), ("é B ##", 10, 12)]
    assert fences(text) == [range(7, 10)]


@pytest.mark.parametrize(
    ("text", "marks"),
    [
        ("```\ncode\n```", ""),
        ("````py\n```\n", "````"),
        ("é\r\n  ~~~\r\n", "~~~"),
        ("- ```\n  the list's end closes it", ""),
        ("    ```\n", ""),
        ("```not`a fence", ""),
        ("```\ncode\n```\t", ""),
    ],
)
def test_a_fence_that_would_swallow_the_next_section_is_found(text, marks):
    assert open_fence(text) == marks


def test_indented_code_is_no_fence_and_a_fence_ends_with_its_list():
    assert fences("    ```\n\n- ```\n  code\nafter") == [range(2, 4)]


@given(documents(CONTENTS))
def test_another_commonmark_parser_finds_the_same_headings(text):
    expected = [
        (len(token.markup), token.map[0])
        for token in MarkdownIt().parse(text)
        if token.type == "heading_open" and token.level == 0 and "#" in token.markup
    ]
    assert [(each.level, each.line) for each in headings(text, (1, 2))] == expected


@given(documents(CONTENTS + ODD) | st.text())
def test_a_section_can_be_added_to_any_text(text):
    assert "".join(lines_of(text)) == text
    longer = f"{text}\n{open_fence(text)}\n\n## Added\n"
    last = headings(longer)[-1]
    assert (last.title, last.end - last.line) == ("Added", 1)
