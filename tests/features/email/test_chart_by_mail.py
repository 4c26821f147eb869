"""From an upload to a mail's attachment, over HTTP alone."""

import hashlib
import shlex
import sys
from base64 import b64decode

import pytest

from tests.documents.samples import xlsx
from tests.features.workspace.conftest import need_sandbox
from tests.harness import Site
from tests.smtp import SmtpServer

DRAW = """
from PIL import Image, ImageDraw
from openpyxl import load_workbook
chart = Image.new("RGB", (200, 100), "white")
for n, (_, sales) in enumerate(list(load_workbook("sales.xlsx").active.values)[1:]):
    ImageDraw.Draw(chart).rectangle((n * 50, 100 - sales, n * 50 + 40, 100), "blue")
chart.save("chart.png")
"""
MAIL = {"subject": "Sales", "body": "See the chart.", "recipients": ["ann@example.com"]}


@pytest.fixture(scope="module")
def smtp(tmp_path_factory):
    with SmtpServer(tmp_path_factory.mktemp("smtp")) as smtp:
        yield smtp


@pytest.fixture(scope="module")
def site(tmp_path_factory, smtp):
    email = {"accounts": [smtp.account()], "require_confirmation": False}
    site = Site(tmp_path_factory.mktemp("home"), settings={"tool_config": {"email": email}})
    yield site.start()
    site.stop()


def test_a_spreadsheet_becomes_a_chart_that_is_seen_approved_mailed_and_downloaded(site, smtp):
    need_sandbox("auto")
    python = {"read": [sys.prefix, sys.base_prefix, *filter(None, sys.path[1:])]}
    agent = site.agent(per_user=True, vision=True, require_approval=["email"], workspace=python)
    base, ann = f"/profiles/{agent.id}", {"Toolcrib-User": "ann"}

    def use(name, **arguments):
        block = {"type": "tool_use", "id": "toolu_1", "name": name, "input": arguments}
        message = {"role": "assistant", "content": [block]}
        url = f"{base}/tool_calls?format=anthropic"
        [result] = site.http.post(url, json=message, headers=ann).json()
        assert not result.get("is_error"), result
        return result["content"]

    sheet = xlsx(Sales=[["Quarter", "Sales"], ["Q1", 40], ["Q2", 75]])
    assert site.http.put(f"{base}/files/sales.xlsx", content=sheet, headers=ann).is_success
    assert "| Q2 | 75 |" in use("read_file", path="sales.xlsx")
    use("bash", command=shlex.join([sys.executable, "-c", DRAW]))
    [image] = (each for each in use("read_file", path="chart.png") if each["type"] == "image")
    chart = b64decode(image["source"]["data"])

    assert "pending_approval" in use("email", action="send", attachments=["chart.png"], **MAIL)
    [held] = site.get("/operator/approvals", profile=agent.id)["items"]
    assert held["preview"]["attachments"][0]["sha256"] == hashlib.sha256(chart).hexdigest()
    assert smtp.mails == []
    assert site.http.post(f"/operator/approvals/{held['call_id']}/approve").json()["ok"]

    [attached] = smtp.mails.pop().message.iter_attachments()
    assert attached.get_content() == chart
    assert site.http.get(f"{base}/files/chart.png", headers=ann).content == chart


@pytest.mark.parametrize(
    "profile",
    [
        {"allowed_tools": ["email", "write_file"]},
        {"rules": [{"tools": ["read_file"], "when": "args.path == 'pay.csv'", "then": "deny"}]},
    ],
)
def test_an_attachment_needs_the_right_to_read_it(site, smtp, profile):
    agent = site.agent(**profile)
    agent.ok("write_file", path="pay.csv", content="a")
    refusal = agent.fails("email.send", attachments=["./pay.csv"], **MAIL)
    assert refusal["error"] in ("TOOL_NOT_ALLOWED", "PERMISSION_DENIED")
    assert smtp.mails == []


def test_an_attachment_that_changed_while_it_waited_is_not_sent(site, smtp):
    agent = site.agent(require_approval=["email"])
    agent.ok("write_file", path="a.txt", content="shown")
    call_id = agent.call("email.send", attachments=["a.txt"], **MAIL)["call_id"]
    agent.ok("write_file", path="a.txt", content="other")
    site.http.post(f"/operator/approvals/{call_id}/approve")
    assert (agent.state(call_id)["state"], smtp.mails) == ("pending_approval", [])
