from playwright.sync_api import expect


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def says(page, text):
    expect(page.locator(".notice")).to_contain_text(text)


def hold_mail(agent, subject):
    held = agent.ok("email.send", subject=subject, body="Hello", recipients=["user"])
    return held["call_id"]
