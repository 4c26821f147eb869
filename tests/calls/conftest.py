import sys
from pathlib import Path

import pytest

from tests.harness import Site, eventually
from tests.smtp import SmtpServer
from tests.web import WebServer

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A server with own tools, a mounted server under a prefix, mail and a web site."""
    folder = tmp_path_factory.mktemp("shop")
    with SmtpServer(folder) as smtp, WebServer() as web:
        billing = {"command": sys.executable, "args": [str(HERE / "billing_server.py")]}
        tools = {
            "email": {"accounts": [smtp.account()], "require_confirmation": False},
            "web_search": {"allow_private_hosts": [web.host], "searxng_url": web.url},
        }
        billing |= {"prefix": "b_", "shared": True}
        settings = {"mcp_servers": {"billing": billing}, "tool_config": tools}
        site = Site(folder / "home", settings=settings)
        site.write("tools/shop.py", (HERE / "shop_tools.py").read_text())
        site.write("directives/shared.md", "## Escalation\nWrite to boss@example.com.\n")
        site.smtp, site.web, site.settings = smtp, web, settings
        agent = site.start().agent()
        eventually(lambda: "b_refund" in agent.tools(), 120)
        yield site
        site.stop()
