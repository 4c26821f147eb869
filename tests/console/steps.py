import json

from playwright.sync_api import expect


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def says(page, text):
    expect(page.locator(".notice")).to_contain_text(text)


def hold_mail(agent, subject):
    held = agent.ok("email.send", subject=subject, body="Hello", recipients=["user"])
    return held["call_id"]


def ask(agent, subject, **more):
    return agent.ok("creator_inbox.send", subject=subject, body="Please", **more)["id"]


def edit(card, **arguments):
    """Change some of a held call's arguments in its editor."""
    card.get_by_text("Edit the arguments").click()
    editor = card.get_by_label("Arguments", exact=True)
    editor.fill(json.dumps(json.loads(editor.input_value()) | arguments))


def tick(*cards):
    for card in cards:
        card.get_by_role("checkbox").check()
