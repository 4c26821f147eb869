"""Chromium, and a server with a real SMTP server beside it."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import Site, need
from tests.smtp import SmtpServer

PATIENCE_MS = 90_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="package")
def browser():
    chromium = need(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="package")
def smtp(tmp_path_factory):
    with SmtpServer(tmp_path_factory.mktemp("smtp"), password="open sesame") as server:
        yield server


@pytest.fixture(scope="package")
def busy_site(tmp_path_factory, smtp):
    accounts = [smtp.account(signature="Your agent", is_default=True)]
    accounts.append({"id": "me", "email": "owner@example.com", "is_user_email": True})
    settings = {"tool_config": {"email": {"accounts": accounts}}}
    site = Site(tmp_path_factory.mktemp("home"), settings=settings).start("--workers", 2)
    yield site
    site.stop()


@pytest.fixture
def visit(browser):
    """Opens a page of the console, by way of the login. No script or policy may complain."""
    contexts, faults = [], []

    def open_page(site, path, key=True, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("dialog", lambda box: box.accept() if box.type == "confirm" else faults.append(box))
        page.goto(site.url + path)
        if key:
            page.get_by_label("Operator key").fill(site.key if key is True else key)
            page.keyboard.press("Enter")
        page.wait_for_url(site.url + path)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []
