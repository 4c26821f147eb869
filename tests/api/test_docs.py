"""Swagger UI in a real browser, which may reach nothing but the service."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import need

pytestmark = pytest.mark.slow

expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    chromium = need(shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(60_000)
        yield page


def visit(page, base):
    """Returns the list that gathers script errors, and requests for anything outside `base`."""
    faults = []

    def stop(route):
        faults.append(route.request.url)
        route.abort()

    page.route(lambda url: not url.startswith(f"{base}/"), stop)
    page.on("pageerror", faults.append)
    page.goto(f"{base}/docs")
    return faults


def authorize(page, key):
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.locator(".modal-ux input").fill(key)
    page.get_by_role("button", name="Apply credentials").click()
    page.locator(".modal-ux .btn-done").click()


def execute(page, operation, **headers):
    block = page.locator(f".opblock[id$='-{operation}']")
    block.locator(".opblock-summary-control").click()
    for name, value in headers.items():
        block.get_by_placeholder(f"Toolcrib-{name}").fill(value)
    block.get_by_role("button", name="Execute").click()
    return json.loads(block.locator(".live-responses-table .highlight-code pre").inner_text())


@pytest.mark.parametrize("root", ["", "/team/crib"])
def test_a_key_fills_the_picker_and_the_examples_run(new_site, page, root):
    site = new_site()
    site.run("init")
    site.start("--root-path", root)
    faults = visit(page, site.url.removesuffix(root) + root)
    expect(page.get_by_role("status")).to_contain_text("Authorize")
    expect(page.locator("#profile option")).to_have_count(1)

    authorize(page, site.key)
    expect(page.locator("#profile option")).to_have_text(
        ["The whole API", "assistant", "coder", "observer"]
    )
    page.get_by_label("Show").select_option("assistant")
    expect(page.locator(".info .title")).to_contain_text("assistant")
    assert execute(page, "echo")["result"] == "hello"
    assert execute(page, "memory")["result"]["memories"] == []

    page.get_by_label("Show").select_option("coder")
    assert execute(page, "write_file")["ok"]
    assert (site.home.root / "workspaces/coder/hello.txt").exists()

    page.get_by_label("Show").select_option("")
    assert len(execute(page, "list_profiles")) == 3
    assert faults == []


def test_a_wrong_key_is_named_and_lists_nothing(plain_site, page):
    visit(page, plain_site.url)
    authorize(page, "wrong")
    expect(page.get_by_role("status")).to_contain_text("unknown, or was revoked")
    expect(page.locator("#profile option")).to_have_count(1)


def test_without_keys_the_picker_is_full_and_a_call_can_name_its_user(new_site, page):
    site = new_site()
    site.agent("solo", per_user=True)
    visit(page, site.start("--no-auth").url)
    page.get_by_label("Show").select_option("solo")
    assert execute(page, "echo", User="ann", Conversation="chat")["result"] == "hello"
    expect(page.get_by_placeholder("Toolcrib-Group")).to_be_visible()
    (call,) = site.get("/operator/calls")["items"]
    assert (call["user"], call["conversation"]) == ("ann", "chat")
    assert "Toolcrib-Conversation" not in str(site.get("/profiles/solo/openapi.json")["paths"])
