"""What a large upload and download cost the server, and the first web search after a start.

    python -m benchmarks.transfer [--mb 1024]

It reads the server's peak memory from /proc, and so needs Linux.
"""

import argparse
import os
import re
import time
from pathlib import Path

from benchmarks.scratch import scratch_site
from tests.web import WebServer

PAGE = "<h1>Tides</h1>" + "<p>The sea rises and falls twice a day, as the moon pulls at it." * 500
SEARCH_SECONDS = 0.5


def peak_mb(site):
    status = Path(f"/proc/{site.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def transfer(site, megabytes):
    agent, block = site.agent(), os.urandom(2**20)
    url = f"/profiles/{agent.id}/files/big"
    site.http.put(url, content=b"a")
    site.http.get(url)
    Path(f"/proc/{site.process.pid}/clear_refs").write_text("5")  # The peak starts again.
    before, start = peak_mb(site), time.perf_counter()
    assert site.http.put(url, content=(block for _ in range(megabytes))).is_success
    middle = time.perf_counter()
    with site.http.stream("GET", url) as response:
        assert sum(map(len, response.iter_raw())) == megabytes * 2**20
    end = time.perf_counter()
    print(f"{megabytes} MB: up in {middle - start:.1f} s, down in {end - middle:.1f} s")
    print(f"The server's peak memory rose by {peak_mb(site) - before:.1f} MB")


def searches(site, web):
    """SearXNG's stand-in takes as long as a quick real one, and its five pages answer at once."""
    web.finds(*(web.serve(f"/{n}", PAGE) for n in range(5)))
    reply = web.routes["/search"][2].encode()
    web.serve("/search", lambda: time.sleep(SEARCH_SECONDS) or [reply], "application/json")
    agent = site.agent()
    agent.ok("echo", message="Only the search is to be cold.")
    for name in ("first", "second", "third"):
        start = time.perf_counter()
        found = agent.ok("web_search.search", query="tides", reason="They change.")
        assert all(result["content"] for result in found["results"]), found
        print(f"The {name} search took {time.perf_counter() - start:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mb", type=int, default=1024)
    megabytes = parser.parse_args().mb
    with scratch_site(postgres=False) as site, WebServer() as web:
        settings = {"searxng_url": web.url, "allow_private_hosts": [web.host]}
        site.write_settings({"tool_config": {"web_search": settings}})
        searches(site.start(), web)
        if megabytes:
            transfer(site, megabytes)


if __name__ == "__main__":
    main()
