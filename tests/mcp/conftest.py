import sys

import pytest

from tests.harness import Site
from tests.mcp.peers import RAW, SHOP, shop_on
from tests.postgres import free_port

DRAW = '''
from toolcrib import File, Tool, action

class Draw(Tool):
    """Draws."""

    name = "draw"

    @action("external")
    def draw(self):
        return ["Two files", File(b"a", "audio/wav", "a.wav"), File(b"1,2", "text/csv", "a b.csv")]
'''


@pytest.fixture(scope="package")
def shop_url():
    with shop_on(free_port()) as url:
        yield url


@pytest.fixture(scope="package")
def gateway(tmp_path_factory, shop_url):
    """Two workers, with the shop mounted in each of the ways that a server can be."""
    named = {"X-User": "{user}", "X-Chat": "chat {conversation}", "X-Region": "${SHOP_REGION}"}
    servers = {
        "shop": {"url": shop_url, "description": "Our shop."},
        "older": {"url": shop_url, "protocol": "legacy", "prefix": "old_", "timeout_seconds": 5},
        "piped": {"command": SHOP[0], "args": SHOP[1:], "protocol": "legacy", "sandbox": False},
        "named": {"url": shop_url, "headers": named},
    }
    pasted = {era: {"command": sys.executable, "args": [RAW, era]} for era in ("new", "crashy")}
    settings = {"mcp_servers": servers, "servers": pasted, "inputs": []}
    site = Site(tmp_path_factory.mktemp("home"), settings=settings, env={"SHOP_REGION": "north"})
    site.write("tools/draw.py", DRAW)
    try:
        yield site.start("--workers", 2)
    finally:
        site.stop()
