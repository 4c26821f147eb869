"""web_search in a running service."""

from io import BytesIO

import pytest
from PIL import Image

from tests.web import WebServer


@pytest.fixture
def web():
    with WebServer() as web:
        yield web


@pytest.fixture
def service(new_site, web):
    settings = {"searxng_url": web.url, "allow_private_hosts": [web.host], "timeout": 45}
    return new_site(settings={"tool_config": {"web_search": settings}}).start()


def test_an_agent_searches_and_reads_and_settings_apply_at_once(service, web):
    agent = service.agent()
    web.finds(url := web.serve("/a", b"a\0b\xff", "text/plain; charset=utf-8"))
    found = agent.ok("web_search.search", query="tides", reason="They change daily")
    assert found["results"][0]["content"] == "a\0b\ufffd"
    Image.new("L", (8, 8)).save(image := BytesIO(), "PNG")
    scraped = agent.ok("web_search.scrape", url=web.serve("/i.png", image.getvalue(), "image/png"))
    assert agent.request("GET", f"files/{scraped['image']['path']}").content.startswith(b"\x89PNG")
    assert agent.fails("web_search.search", query="tides", reason=None)["error"] == "KNOWLEDGE_GATE"
    service.write_settings({})
    assert agent.fails("web_search.scrape", url=url)["error"] == "PERMISSION_DENIED"
