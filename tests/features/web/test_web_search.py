import asyncio
import json
import threading

import pytest

from tests.web import WebServer, closed_port, pdf
from toolcrib import Caller, Context
from toolcrib.core.limits import RESULT_CHARS
from toolcrib.core.profile import Profile
from toolcrib.core.settings import SettingsFile
from toolcrib.documents.reader import Reader
from toolcrib.features.web import searxng as client
from toolcrib.features.web.settings import WebSearchSettings
from toolcrib.features.web.tool import WebSearchTool

SNIPPETS_ONLY = {"normal": {"pages": 0}}


@pytest.fixture(scope="module")
def reader():
    """With the one event loop that it runs on."""
    reader = Reader()
    with asyncio.Runner() as reader.runner:
        yield reader
        reader.close()


@pytest.fixture
def site():
    with WebServer() as site:
        yield site


@pytest.fixture
def searxng(monkeypatch):
    monkeypatch.delenv("SEARXNG_URL", raising=False)
    with WebServer() as site:
        site.finds()
        yield site


@pytest.fixture
def agent(reader, site, searxng, tmp_path):
    class Agent:
        tool = WebSearchTool(reader)
        browser = "/no/such/chromium"

        def configure(self, **settings):
            usual = {"searxng_url": searxng.url, "allow_private_hosts": [site.host], "timeout": 45}
            usual["browser"] = self.browser
            path = tmp_path / "settings.json"
            path.write_text(json.dumps({"tool_config": {"web_search": usual | settings}}))
            self.tool.settings_file = SettingsFile(path)

        def call(self, **arguments):
            text = reader.runner.run(self.tool.execute(arguments))
            assert len(text) <= RESULT_CHARS
            return json.loads(text)

        def search(self, query="tides", reason="They change daily", **more):
            return self.call(action="search", query=query, reason=reason, **more)

        def scrape(self, url, **more):
            return self.call(action="scrape", url=url, **more)

    agent = Agent()
    agent.configure()
    return agent


def words(count, word="word"):
    return " ".join(f"{word}{n}" for n in range(count))


def urls(found):
    return [result["url"] for result in found["results"]]


def test_search_returns_the_pages_text(agent, site, searxng):
    url = site.serve("/a", "<nav>Menu</nav><h1>Tides</h1><p>High at noon.")
    searxng.finds({"url": url, "title": "<b>Tides</b> &amp; Vec<T>"})
    result = {"title": "Tides & Vec<T>", "url": url, "snippet": "Snippet 0"}
    assert agent.search() == {
        "query": "tides",
        "mode": "normal",
        "results": [result | {"content": "# Tides\n\nHigh at noon.", "next_offset": None}],
        "warnings": [],
    }


@pytest.mark.parametrize(
    ("mode", "pages", "count", "limit"),
    [("fast", 2, 2, 1200), ("normal", 5, 3, 1500), ("deep", 8, 5, 3000)],
)
def test_a_mode_sets_how_much_is_fetched_at_once(agent, site, searxng, mode, pages, count, limit):
    all_asked = threading.Barrier(pages, timeout=30)

    def body():
        all_asked.wait()
        yield b"a " * 4000

    found = [site.serve(f"/{n}", body, "text/plain") for n in range(10)]
    searxng.finds(*found)
    reply = agent.search(mode=mode)
    assert (urls(reply), len(site.requests)) == (found[:count], pages)
    assert [len(result["content"].split()) for result in reply["results"]] == [limit] * count


def test_a_mode_can_be_changed_in_part():
    modes = WebSearchSettings(modes={"fast": {"word_limit": 5}}).modes
    assert (modes["fast"].word_limit, modes["fast"].pages, modes["deep"].pages) == (5, 2, 8)


def test_a_page_that_fails_keeps_its_snippet_and_says_why(agent, site, searxng):
    searxng.finds(site.url + "/gone", site.serve("/b", "b"), searxng.serve("/private", "secret"))
    gone, read, private = agent.search()["results"]
    assert (gone["snippet"], gone["content"], read["content"]) == ("Snippet 0", "", "b")
    assert "404" in gone["error"] and "not a public address" in private["error"]
    assert len(searxng.requests) == 1


def test_spare_pages_take_the_place_of_failed_ones(agent, site, searxng):
    good = [site.serve(f"/{n}", "text") for n in range(3)]
    searxng.finds(good[0], site.url + "/gone", site.serve("/empty", "<div>"), *good[1:])
    found = agent.search()
    assert urls(found) == good
    assert "404" in found["warnings"][0] and "JavaScript" in found["warnings"][1]


def test_a_slow_spare_page_is_not_waited_for(agent, site, searxng):
    searxng.finds(*(site.serve(f"/{n}", "text") for n in range(3)), site.serve("/s", site.dripping))
    assert agent.search()["warnings"] == []


def test_long_pages_are_cut_evenly_and_scrape_reads_on(agent, site, searxng):
    text = words(3000, '"long-long-long"')
    long = [site.serve(f"/{n}", text, "text/plain") for n in range(4)]
    searxng.finds(site.serve("/short", "short"), *long)
    short, *cut = agent.search(mode="deep")["results"]
    assert (short["content"], short["next_offset"]) == ("short", None)
    assert len({result["content"] for result in cut}) == 1 and len(cut[0]["content"]) > 12_000
    rest = agent.scrape(long[0], mode="deep", offset=cut[0]["next_offset"])
    assert (cut[0]["content"] + rest["content"], rest["next_offset"]) == (text, None)


def test_ignored_sites_are_left_out_but_not_their_lookalikes(agent, searxng):
    agent.configure(ignored_sites="x.com, b.example", modes=SNIPPETS_ONLY)
    searxng.finds("https://x.com/a", "https://m.x.com/", "https://netflix.com/", "magnet:?a", None)
    assert urls(agent.search()) == ["https://netflix.com/"]


@pytest.mark.parametrize(
    ("arguments", "gate"),
    [
        ({}, "missing_justification"),
        ({"reason": "  "}, "missing_justification"),
        ({"reason": "r", "knowledge_check": "I already know the answer"}, "blocked"),
    ],
)
def test_the_gate_stops_a_search_before_any_request(agent, searxng, arguments, gate):
    refusal = agent.call(action="search", query="q", **arguments)
    assert (refusal["error"], refusal["gate"], searxng.connections) == ("KNOWLEDGE_GATE", gate, 0)
    agent.configure(require_justification=False)
    assert agent.call(action="search", query="q", **arguments)["results"] == []


@pytest.mark.parametrize(
    ("query", "sent"),
    [
        ("laptops <500 dollars", "laptops < 500 dollars"),
        ("css :has !important", 'css ":has" "!important"'),
        ("!!g\ttides !!", '"!!g" tides "!!"'),
        ("a != b <div> std::map site:a.example C++ & 東京", None),
    ],
)
def test_a_query_is_searched_as_written(agent, searxng, query, sent):
    assert agent.search(query)["query"] == query
    assert searxng.requests[0].params == {"q": sent or query, "format": "json"}


def test_language_and_time_range_are_passed_on(agent, searxng):
    found = agent.search(language="en_us", time_range="week")
    assert searxng.requests[0].params.items() >= {("language", "en-US"), ("time_range", "week")}
    assert "time_range" in found["warnings"][0]
    assert agent.search(language="English")["error"] == "INVALID_ARGUMENTS"


@pytest.mark.parametrize(
    ("status", "advice"),
    [(403, "search.formats"), (429, "server.limiter"), (502, "searxng_url"), (200, "searxng_url")],
)
def test_a_searxng_that_is_set_up_wrongly_names_the_setting(agent, searxng, status, advice):
    searxng.serve("/search", "<h1>No</h1>", status=status)
    error = agent.search()
    assert error["error"] == "UNAVAILABLE" and advice in error["message"]
    (finding,) = asyncio.run(agent.tool.diagnose([]))
    assert finding.level == "failure" and advice in finding.detail


def test_a_search_that_searxng_refuses_says_why(agent, searxng):
    searxng.serve("/search", '{"error": "No query"}', "application/json", 400)
    assert agent.search()["message"] == "SearXNG refused the search: No query."


@pytest.mark.parametrize(
    ("urls", "failed", "level"),
    [
        (["https://a.example/"], [], "ok"),
        (["https://a.example/"], [["google", "CAPTCHA"]], "warning"),
        ([], [], "warning"),
        ([], [["google", "CAPTCHA"]], "failure"),
    ],
)
def test_doctor_runs_a_real_search(agent, searxng, urls, failed, level):
    searxng.finds(*urls, unresponsive_engines=failed)
    (finding,) = asyncio.run(agent.tool.diagnose([]))
    assert (finding.level, searxng.requests[0].params["q"]) == (level, "weather")
    assert ("google: CAPTCHA" in finding.detail) == bool(failed)


def test_the_hosts_that_are_really_ignored_can_be_shown():
    entries = "reddit.com/r/x, https://www.Example.com/, *.bücher.example:8080, reddit.com"
    hosts = WebSearchSettings(ignored_sites=entries).ignored_hosts
    assert hosts == ["reddit.com", "www.example.com", "xn--bcher-kva.example"]


def test_a_misspelled_list_of_ignored_sites_opens_none_of_them(agent, site):
    agent.configure(ignore_sites=["127.0.0.1"])
    assert "Did you mean 'ignored_sites'?" in agent.scrape(site.serve("/", "a"))["message"]


def test_a_searxng_that_is_down_is_named_without_its_password(agent):
    with closed_port() as port:
        for url in (f"http://ann:hunter2@127.0.0.1:{port}", "ann:hunter2@nowhere", "http://["):
            agent.configure(searxng_url=url)
            message = agent.search()["message"]
            assert "SearXNG" in message and "searxng_url" in message and "hunter2" not in message


def test_a_searxng_that_hangs_is_given_up(agent, searxng, monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 0.3)
    searxng.serve("/search", searxng.dripping)
    assert agent.search()["error"] == "TIMEOUT"


@pytest.mark.parametrize("ending", ["", "/", "/search", "/search/"])
def test_the_variable_overrides_the_setting(agent, site, searxng, monkeypatch, ending):
    site.finds()
    monkeypatch.setenv("SEARXNG_URL", site.url + ending)
    assert (agent.search()["results"], searxng.connections) == ([], 0)


def test_engines_that_are_down_differ_from_nothing_found(agent, site, searxng):
    assert agent.search() == {"query": "tides", "mode": "normal", "results": [], "warnings": []}
    down = [["a", "Suspended: too many requests"]]
    searxng.finds(unresponsive_engines=down)
    error = agent.search()
    assert error["error"] == "UNAVAILABLE" and "a: Suspended" in error["message"]
    searxng.finds(site.serve("/a", "a"), unresponsive_engines=down)
    found = agent.search()
    assert len(found["results"]) == 1 and "a: Suspended" in found["warnings"][0]


def test_direct_answers_come_along(agent, searxng):
    box = {"infobox": "Tide", "content": "The sea's rise and fall.", "url": None}
    searxng.finds(answers=[{"answer": "1.6 km", "url": None}], infoboxes=[box])
    assert agent.search()["answers"] == ["1.6 km", "The sea's rise and fall."]


def test_scrape_follows_redirects_and_resolves_links_from_there(agent, site):
    page = "<meta charset=Shift_JIS><title>東京</title><a href=b>東京</a>".encode("shift_jis")
    url = site.serve("/docs/a", page)
    assert agent.scrape(site.serve("/old", status=301, Location=url)) == {
        "title": "東京",
        "url": url,
        "content": f"[東京]({site.url}/docs/b)",
        "next_offset": None,
    }


def test_scrape_reads_a_mislabelled_pdf(agent, site):
    assert agent.scrape(site.serve("/a", pdf("Its text"), "text/plain"))["content"] == "Its text"


@pytest.mark.parametrize("text", [words(4000), "x" * 170_000], ids=["words", "one word"])
def test_following_next_offset_reaches_the_end_with_one_download(agent, site, text):
    url = site.serve("/a", text, "text/plain")
    parts = [agent.scrape(url)]
    while offset := parts[-1]["next_offset"]:
        parts.append(agent.scrape(url, offset=offset))
    assert "".join(part["content"] for part in parts) == text
    assert (len(parts), len(site.requests)) == (3, 1)
    assert agent.scrape(url, offset=len(text) + 1)["error"] == "INVALID_ARGUMENTS"


def test_a_kept_page_outlives_neither_a_fresh_start_nor_its_permission(agent, site):
    agent.scrape(site.serve("/a", "old"))
    assert agent.scrape(url := site.serve("/a", "new"))["content"] == "new"
    agent.configure(allow_private_hosts=[])
    assert agent.scrape(url, offset=1)["error"] == "PERMISSION_DENIED"


def test_a_dripping_page_stops_at_the_deadline(agent, site, searxng):
    agent.configure(timeout=0.5)
    searxng.finds(url := site.serve("/slow", site.dripping))
    assert agent.scrape(url)["error"] == "TIMEOUT"
    assert "0.5 s" in agent.search()["results"][0]["error"]


def test_a_url_without_a_scheme_means_https(agent, searxng):
    assert "not a public address" in agent.scrape(f"{searxng.host}/a")["message"]


def test_a_fault_in_the_settings_names_its_place(agent):
    agent.configure(allow_private_hosts=["wiki:eighty"])
    assert "allow_private_hosts: Entry 1" in agent.search()["message"]


def test_the_definition_is_short():
    assert len(json.dumps(WebSearchTool().definition(), separators=(",", ":"))) < 1250


def manual():
    filler = "<p>" + "Nothing of note is said in this sentence. " * 15
    calls = "".join(
        f"<h3>fs.call{n}(path)<a href=#c{n} id=c{n}>#</a></h3>{filler * 3}"
        f"<pre># no heading\nrun()</pre><h4>Options</h4><p>maxRetries is {n}00 here."
        for n in range(60)
    )
    table = "<table><tr><th>a<th>b<tr id=row><td>EBUSY<td>16</table>"
    return f"<h1>Files</h1>{calls}<a name=größe></a><h2>Codes</h2>{table}<p>東京都の天気"


def test_find_gives_the_best_passages_with_their_offsets(agent, site):
    url = site.serve("/", manual())
    found = agent.scrape(url, find="fs.call4 MAXRETRIES")
    assert len(json.dumps(found)) < 5000 < 100_000 < found["total_chars"]
    assert "maxRetries is 400" in json.dumps(found["passages"][:2])
    for passage in found["passages"]:
        assert agent.scrape(url, offset=passage["offset"])["content"].startswith(passage["text"])
    assert agent.scrape(url, find="京都")["count"] == 1
    assert agent.scrape(url, find="is 1700 here")["passages"][0]["text"].endswith("1700 here.")
    assert agent.scrape(url, find="(absent")["passages"] == []
    later = agent.scrape(url, find="note", offset=50_000)
    assert min(passage["offset"] for passage in later["passages"]) >= 50_000
    assert "More passages match" in later["warnings"][0]


def test_a_fragment_gives_its_section_and_a_way_on(agent, site):
    url = site.serve("/", manual())
    section = agent.scrape(f"{url}#c41")
    assert section["content"].startswith("### fs.call41(path)\n")
    assert section["content"].rstrip().endswith("maxRetries is 4100 here.")
    assert agent.scrape(url, offset=section["next_offset"])["content"].startswith("### fs.call42")
    assert agent.scrape(f"{url}#größe")["content"].startswith("## Codes")
    assert agent.scrape(f"{url}#row")["content"].startswith("| EBUSY | 16 |")
    absent = agent.scrape(f"{url}#absent")
    assert absent["content"].startswith("# Files") and "no such #fragment" in absent["warnings"][0]


def test_a_scan_says_how_to_see_its_pages(agent, site):
    url = site.serve("/a.pdf", pdf("One", "", "Three"), "application/pdf")
    assert "#page=2" in agent.scrape(url)["warnings"][0]
    assert agent.scrape(f"{url}#page=2")["image"]["file"] == "a-page-2.png"
    assert agent.scrape(f"{url}#page=3")["content"] == "[Page 3]\nThree"


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        ('<meta http-equiv="refresh" content="0; url=/new">', {}),
        ("<meta http-equiv=REFRESH content=\"5;URL='new'\"><p>We have moved.", {}),
        ('<noscript><meta http-equiv=refresh content="0,/new"></noscript>', {}),
        ("<script>window.location.replace('/new' + location.hash);</script>", {}),
        ("", {"Refresh": "0; url=/new"}),
    ],
)
def test_a_redirect_that_is_no_3xx_is_followed(agent, site, body, headers):
    new = site.serve("/new", "<h2>A</h2><h2 id=b>B</h2>")
    page = agent.scrape(site.serve("/old", body, **headers) + "#b")
    assert (page["url"], page["content"]) == (f"{new}#b", "## B")


@pytest.mark.parametrize(
    "head",
    [
        "<meta http-equiv=refresh content=0>",
        "<meta http-equiv=refresh content='0; url=/'>",
        "<meta http-equiv=refresh content='900; url=/logout'>",
        "<script>if (!user) location.href = '/login'</script>",
    ],
)
def test_a_page_that_only_reloads_or_times_out_is_read(agent, site, head):
    assert agent.scrape(site.serve("/", f"{head}<p>Scores"))["content"] == "Scores"


def test_a_refresh_passes_the_address_guard_and_ends(agent, site):
    def refresh(path, target):
        return site.serve(path, f'<meta http-equiv=refresh content="0; url={target}">')

    with WebServer() as unlisted:
        assert agent.scrape(refresh("/", unlisted.url))["error"] == "PERMISSION_DENIED"
        assert unlisted.connections == 0
    refresh("/b", "/a")
    assert "redirects more than" in agent.scrape(refresh("/a", "/b"))["message"]


def test_an_api_keeps_its_error_body_and_the_headers_that_say_what_to_do(agent, site):
    body, link = '{"message": "Slow down"}', '<https://a.example/?page=2>; rel="next"'
    url = site.serve(
        "/", body + " " * 5000 + "x", "application/json", 429, Retry_After=7, Link=link
    )
    assert agent.scrape(url) == {
        "error": "UNAVAILABLE",
        "message": "127.0.0.1 answered HTTP 429 Too Many Requests.",
        "body": body,
        "retry_after": "7",
        "link": link,
    }
    assert agent.scrape(site.serve("/", "[]", "application/json", Link=link))["link"] == link
    assert len(agent.scrape(site.serve("/", site.endless, status=500))["body"]) == 1000


def test_a_user_reads_on_in_their_own_copy_of_a_page_only(agent, site, reader):
    def read_on(user):
        ctx = Context(Profile(id="a", allowed_tools="*", per_user=True), caller=Caller("a", user))
        arguments = {"action": "scrape", "url": site.url, "offset": 1}
        return json.loads(reader.runner.run(agent.tool.execute(arguments, ctx)))["content"]

    site.serve("/", "<p>:shown once")
    assert read_on("ann") == "shown once"
    site.serve("/", "<p>:expired")
    assert [read_on("ann"), read_on("bob")] == ["shown once", "expired"]
