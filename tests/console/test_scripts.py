import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow


def test_an_approver_sees_which_script_asks_and_a_script_shows_its_calls(busy_site, visit):
    agent = busy_site.agent(require_approval=["echo"])
    code = "runtime_info()\necho(message='<b>hi</b>')"
    script = agent.call("run_script", code=code)["call_id"]
    page = visit(busy_site, f"/console/approvals?profile={agent.id}")
    page.get_by_role("link", name="Read the script").click()
    expect(page.get_by_text("echo(message='<b>hi</b>')")).to_be_visible()
    expect(page.locator("#inner .call")).to_have_count(2)
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    key = busy_site.http.post("/operator/keys", json={"auditor": "Lee"}).json()["key"]
    auditor = visit(busy_site, f"/console/calls/{script}", key=key)
    expect(auditor.locator("#inner .call")).to_have_count(2)
    auditor.get_by_role("link", name="A held call").click()
    expect(auditor.get_by_role("article")).to_contain_text("not yours to decide")
    page.get_by_role("link", name="A held call").click()
    page.get_by_role("button", name="Approve").click()
    assert agent.state(script, wait=60)["result"]["value"] == "<b>hi</b>"
