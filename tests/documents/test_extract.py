import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolcrib.documents.content import Content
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
    assert read_html(page, "https://a.example/") == Content("Tide tables", "App", is_html=True)


@pytest.mark.parametrize("opening", ["<div>", "<b>", "<ul><li>", "<table><td>", "<blockquote>"])
def test_nesting_of_any_depth_is_read(opening):
    assert text(opening * 3000 + "deep").endswith("deep")


TAGS = "a href=/x|a href=#|ul|ol|li|table|tr|td|td rowspan=3|th colspan=0|pre|code|h1|p|br|main|nav"
TAGS += "|math|mfrac|sup|sub|span class=sr-only|span class=line|svg|dd|a id=x|ol reversed"
PIECES = [f"<{slash}{tag}>" for tag in TAGS.split("|") for slash in ("", "/")]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from([*PIECES, " ", "`", "#", "[", "word", "\0", "<frameset>"])))
def test_any_soup_of_tags_is_read(pieces):
    assert "<" not in text("".join(pieces), "https://a.example/#x")


PROSE = "<p>" + "This sentence is here so that the page has a main text. " * 10 + "</p>"
QUARTERS = "<mfrac><mn>3</mn><mn>4</mn></mfrac>"
TABLE = "<table><tr><th>Free<th>Pro<tr><td>{}<td>{}</table>"
READ_TRULY = {
    "a hidden formula beside its image": (
        '<p>It is <span class="mwe-math-element"><span style="display: none"><math '
        r'alttext="\pi r^{2}"><mi>π</mi></math></span><img aria-hidden=true alt=pi></span>.',
        r"It is \pi r^{2}.",
    ),
    "KaTeX": (
        f"<p>Add <span class=katex><span class=katex-mathml><math><semantics>{QUARTERS}"
        r'<annotation encoding="application/x-tex">\tfrac34</annotation></semantics></math></span>'
        "<span class=katex-html aria-hidden=true>43</span></span> cup",
        r"Add \tfrac34 cup",
    ),
    "MathJax 3": (
        "<p>Add <mjx-container><svg></svg><mjx-assistive-mml aria-hidden=true>"
        f"<math>{QUARTERS}</math></mjx-assistive-mml></mjx-container> cup",
        r"Add \frac{3}{4} cup",
    ),
    "MathJax 2": ('<p>So <script type="math/tex; mode=display">a<b</script> holds', "So a<b holds"),
    "a formula as an image": ('<p>So <img class="latex" alt="e^x"> grows', "So e^x grows"),
    "a fraction that a style sheet draws": (
        "<p>Add 1<span class=sr-only>+</span><span>3</span><span class=sr-only>/</span>"
        "<span>4</span> cups",
        "Add 1+3/4 cups",
    ),
    "a price with a twin for screen readers": (
        "<p>Now <span><span class=visually-hidden>$19.99</span><span aria-hidden=true>$1999",
        "Now $19.99",
    ),
    "cells for screen readers": (
        TABLE.format("<svg></svg><span class=sr-only>No</span>", "<b class=sr-only>Yes</b>"),
        "| No | Yes |",
    ),
    "cells with labelled icons": (
        TABLE.format("<img alt=No>", "<i class=tick aria-label=Yes></i>"),
        "| No | Yes |",
    ),
    "cells with titled icons": (
        TABLE.format("<svg><title>No</title></svg>", "<span aria-hidden=true>✓</span>"),
        "| No | ✓ |",
    ),
    "cells with boxes": (
        TABLE.format("<input type=checkbox>", "<input type=checkbox checked>"),
        "| [ ] | [x] |",
    ),
    "an item that its icon denies": (
        "<ul><li><svg></svg><span class=sr-only>Not included:</span>Support"
        "<li><svg role=img aria-label=Included></svg>Mail</ul>",
        "- Not included: Support\n- Included Mail",
    ),
    "lines that a style sheet breaks": (
        "<pre><span class=line>a</span><span class=line></span><span class=line>b</span></pre>",
        "```\na\n\nb\n```",
    ),
    "lines that are broken already": (
        "<pre><span class=line>a</span>\n<span class=line><b>b\n</b></span>"
        "<span class=line>c</pre>",
        "```\na\nb\nc\n```",
    ),
    "line numbers that cannot be selected": (
        "<pre><span style='user-select: none'>1</span>a = 1\n<span class=select-none>2 </span>b"
        "\n<span style='user-select: none'>-</span>c</pre>",
        "```\na = 1\nb\n-c\n```",
    ),
    "lines and numbers by the page's own styles": (
        "<style>pre .r{display:block}.x,.n{-webkit-user-select:none}</style>"
        "<pre><span class=r><span class=n>1</span>a</span>"
        "<span class=r><span class=n>2</span>b</pre>",
        "```\na\nb\n```",
    ),
}


@pytest.mark.parametrize(("html", "text"), READ_TRULY.values(), ids=READ_TRULY)
def test_what_a_page_shows_by_other_means_than_text_is_read(html, text):
    page = read_html(f"<main>{PROSE}{html}", "https://a.example/")
    assert page.text.endswith(text)


# Each of these took minutes, when every item looked at all of its siblings.
@pytest.mark.parametrize(
    ("opening", "item"),
    [("<span>", "<img><math></math>"), ("<table><tr><td>", "<span class=sr-only>a</span>")],
)
def test_a_long_row_of_formulas_or_labels_is_read(opening, item):
    assert read_html(f"{opening}{item * 30_000}end", "https://a.example/").text.endswith("end")
