import pytest

from toolcrib.documents.headings import fences, headings, open_fence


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
    ],
)
def test_a_fence_that_would_swallow_the_next_section_is_found(text, marks):
    assert open_fence(text) == marks
