import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolcrib.documents.document import Document
from toolcrib.documents.html.page import read_html


def prose(topic, count=4):
    return "".join(
        f"<p>Paragraph {n} on {topic} runs on for long enough to be a sentence, and then it "
        "goes on a little further, as paragraphs do.</p>"
        for n in range(count)
    )


def links(label, count=5):
    return "<ul>" + "".join(f"<li><a href=/{n}>{label} {n}</a>" for n in range(count)) + "</ul>"


def text(html, url="https://a.example/page"):
    return read_html(html, url).text


@pytest.mark.parametrize(
    "clutter",
    [
        "<nav>CLUTTER</nav>",
        "<footer>CLUTTER</footer>",
        "<aside>CLUTTER</aside>",
        "<div role=dialog>CLUTTER</div>",
        "<div class='site cookieBanner'>CLUTTER</div>",
        "<div id=side-menu>CLUTTER</div>",
        "<div hidden>CLUTTER</div>",
        "<p style='display: none'>CLUTTER</p>",
        "<span class=sr-only>CLUTTER</span>",
        "<button>CLUTTER</button>",
        "<noscript>CLUTTER</noscript>",
        f"<header>{links('CLUTTER')}</header>",
        f"<div><h4>You may also like</h4>{links('CLUTTER that has a long headline')}</div>",
    ],
)
def test_furniture_is_left_out(clutter):
    assert text(f"<div>{clutter}{prose('tides')}</div>") == text(prose("tides"))


@pytest.mark.parametrize(
    "content",
    [
        "<section id=cookies><h2>KEPT</h2></section>",
        "<h2 id=login>KEPT</h2>",
        "<div id=filters class=section><h2>Filters</h2>KEPT</div>",
        "<dl><dt id=http.cookies.Morsel>KEPT</dl>",
        "<aside class=footnote>KEPT</aside>",
        "<div role=tabpanel hidden>KEPT</div>",
        "<div class=faq-answer style=display:none>KEPT</div>",
        "<details><summary>More</summary>KEPT</details>",
        "<div class='hidden md:block'>KEPT</div>",
        "<div class='post tag-cookies has-sidebar'>KEPT</div>",
        "<p>Open the <span class=menu>KEPT</span> entry.</p>",
        "<h3><button>KEPT</button></h3>",
        "<pre><span class=comment># KEPT</span></pre>",
        "<table><tr><th>a<th>b<tr><td class=filter>KEPT<td>c</table>",
        links("KEPT"),
        f"<div class=toctree><ul><li><a href=/a>Guide</a>{links('KEPT')}</ul></div>",
        "<section><h2>Related work</h2><p>KEPT, as others have shown.</section>",
    ],
)
def test_content_that_looks_like_furniture_stays(content):
    assert "KEPT" in text(f"<article>{prose('tides', 20)}{content}</article>")


def test_an_unnamed_menu_is_known_by_its_links():
    post = f"<div class=post>{prose('tides')}</div>"
    page = f"<div>{post}<div>{links('MENU')}</div>{post.replace('tides', 'waves')}</div>"
    assert "MENU" not in text(page) and "waves" in text(page)


def test_a_button_beside_a_headings_text_is_left_out():
    assert text(f"<h1>Cell <button>Copy path</button></h1>{prose('a')}").startswith("# Cell\n")


def test_a_page_that_is_all_furniture_is_read_whole():
    assert text("<nav>Home</nav><footer>Call us</footer>") == "Home\n\nCall us"


def test_a_menu_that_was_never_closed_keeps_the_page():
    assert "tides" in text(f"<nav>{links('Menu')}<h1>A</h1>{prose('tides')}")


def test_content_that_waits_to_be_moved_in_stays():
    assert "tides" in text(f"<main>Loading</main><div hidden>{prose('tides')}</div>")


def test_a_reference_may_repeat_itself():
    entries = (f"<h2>{name}</h2><div>{prose('errors', 1)}</div>" for name in ("get", "put"))
    assert text("<pre>import a</pre>" + "".join(entries)).count("errors") == 2


def test_a_misnamed_wrapper_stays():
    assert text(f"<div class=sidebar-layout>{prose('tides')}</div>") == text(prose("tides"))


def test_a_short_page_is_not_outweighed_by_its_furniture():
    page = f"<div class=cookies>{prose('consent')}</div><main><p>Closed today.</p></main>"
    assert text(page + f"<footer>{prose('law')}</footer>") == "Closed today."


def test_a_listing_keeps_its_links_and_loses_its_buttons():
    items = "".join(
        f"<div class=ad><a href=/{n}>Pan {n}</a><div><a href=/buy/{n}>Buy</a></div></div>"
        for n in range(9)
    )
    pans = [f"[Pan {n}](https://a.example/{n})" for n in range(9)]
    assert text(f"<nav>{links('Menu')}</nav><div>{items}</div>").split("\n\n") == pans


def test_the_headline_comes_along():
    page = f"<div><h1>Tides</h1></div><div>Sponsored</div><div>{prose('tides')}</div>"
    assert text(page) == "# Tides\n\n" + text(prose("tides"))


def test_comments_go_under_an_article_and_stay_in_a_discussion():
    page = f"<article>{prose('tides', 15)}</article><div id=comments>{prose('REPLY', 15)}</div>"
    assert "REPLY" not in text(page)
    assert "REPLY" not in text(page, "https://a.example/ten-questions-on-tides/")
    assert "REPLY" in text(page, "https://a.example/forum/7")
    assert "REPLY" in text(f"<div itemtype=https://schema.org/QAPage>{page}</div>")


def test_a_short_question_survives_a_long_answer():
    page = f"<div class=post>{prose('QUESTION', 1)}</div><div class=post>{prose('x', 40)}</div>"
    assert "QUESTION" in text(page)


def test_a_copy_for_small_screens_is_read_once():
    assert text(f"<div>{prose('tides')}</div>" * 2) == text(prose("tides"))


def test_links_follow_the_base_element():
    assert text("<base href=/v2/><a href=x>a</a>") == "[a](https://a.example/v2/x)"


def test_a_page_that_scripts_would_fill_gives_its_description():
    page = "<title>App</title><meta name=description content='Tide tables'><div id=root></div>"
    assert read_html(page, "https://a.example/") == Document("Tide tables", "App")


@pytest.mark.parametrize("opening", ["<div>", "<b>", "<ul><li>", "<table><td>", "<blockquote>"])
def test_nesting_of_any_depth_is_read(opening):
    assert text(opening * 3000 + "deep").endswith("deep")


TAGS = "a href=/x|a href=#|ul|ol|li|table|tr|td|td rowspan=3|th colspan=0|pre|code|h1|p|br|main|nav"
PIECES = [f"<{slash}{tag}>" for tag in TAGS.split("|") for slash in ("", "/")]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from([*PIECES, " ", "`", "#", "[", "word", "\0", "<frameset>"])))
def test_any_soup_of_tags_is_read(pieces):
    assert "<" not in text("".join(pieces))
