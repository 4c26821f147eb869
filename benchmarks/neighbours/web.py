"""The largest and worst pages, from a server on loopback that also stands in for SearXNG."""

import gzip

from benchmarks.neighbours import posting
from tests.harness import in_parallel
from tests.web import WebServer
from toolcrib.net.fetch import MAX_BYTES

SENTENCE = "Größe, “quoted” and 東京: one sentence of a long page. "


def filled(unit):
    return unit.encode() * (MAX_BYTES // len(unit.encode()))


def serving(bench, **settings):
    server = bench.stack.enter_context(WebServer())
    web = {"searxng_url": server.url, "allow_private_hosts": [server.host], **settings}
    bench.site.write_settings({"tool_config": {"web_search": web}})
    return server


def scraping(bench, body, expect, kind="text/html", find=None, **headers):
    url = serving(bench, timeout=5).serve("/page", body, f"{kind}; charset=utf-8", **headers)
    scrape = {"action": "scrape", "url": url, "find": find}
    return posting(bench.site.agent(), "web_search", scrape, expect)


def case_largest_page(bench):
    return scraping(bench, filled(f"<p>{SENTENCE * 20}</p>"), "total_chars")


def case_page_that_inflates(bench):
    body = gzip.compress(filled("a "))
    return scraping(bench, body, "total_chars", "text/plain", Content_Encoding="gzip")


def case_find_in_the_largest_page(bench):
    return scraping(bench, filled(SENTENCE), '"count":0', "text/plain", "absent words")


def case_find_among_headings(bench):
    body = "".join(f"# {number}\n" for number in range(300_000))
    return scraping(bench, body, '"passages"', "text/plain", "7")


def case_unclosed_tags(bench):
    return scraping(bench, filled("<div>"), "TOO_LARGE")


def case_10_pages_that_never_end(bench):
    send = scraping(bench, (b"<div>" + b"<hr>" * 6) * 100_000, "TIMEOUT")
    return lambda _: in_parallel(send, 10)


def case_largest_rendered_page(bench):
    """Just under the limit on what the browser sends. Hidden, as its layout would take long."""
    script = f"document.body.innerHTML = '<p>{SENTENCE * 20}'.repeat({MAX_BYTES // 2000})"
    url = serving(bench, timeout=45).serve(
        "/page", f"<meta charset=utf-8><body hidden><script>{script}</script>"
    )
    return posting(
        bench.site.agent(), "web_search", {"action": "scrape", "url": url}, "total_chars"
    )


def case_deep_search(bench):
    server = serving(bench, ignored_sites=[f"site-{number}.example" for number in range(1000)])
    page = f"<p>{SENTENCE * 20}</p>" * 1000
    server.finds(*(server.serve(f"/{number}", page) for number in range(50)))
    search = {"action": "search", "query": "pages", "reason": "To measure", "mode": "deep"}
    return posting(bench.site.agent(), "web_search", search, "one sentence")
