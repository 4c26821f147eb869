"""Slack's buttons, with slack-sdk's signer and block models, and a loopback server as Slack."""

import json
import time
from urllib.parse import urlencode

import pytest
from slack_sdk.models.blocks import Block
from slack_sdk.signature import SignatureVerifier

from tests.calls.steps import rule
from tests.harness import Site, eventually
from tests.webhook import Webhook

SECRET = "8f742231b10e8888abcd99yyyzzz85a5"
APPROVERS = {
    "ULEAD": {"name": "Bo", "roles": ["leads"]},
    "UPLAIN": {"name": "Cy"},
    "UELSE": {"name": "Di", "roles": ["leads"], "profiles": ["other"]},
}
BY_LEADS = [rule(["echo"], by="leads", reason="It is loud.")]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Webhook() as channel, Webhook() as answers:
        slack = {"signing_secret": SECRET, "approvers": APPROVERS}
        settings = {"notify": {"webhook_url": channel.url, "slack": slack}}
        settings["public_url"] = "https://tools.example.com"
        site = Site(tmp_path_factory.mktemp("home"), settings=settings).start()
        site.channel, site.answers = channel, answers
        yield site
        site.stop()


def posts_of(agent):
    return [post for post in agent.site.channel.posts if agent.id in post["text"]]


def hold(agent, message="hi"):
    """A held call's id, and its post."""
    call_id = agent.ok("echo", message=message)["call_id"]
    return call_id, eventually(lambda: [p for p in posts_of(agent) if call_id in p["text"]])[0]


def press(site, post, member="ULEAD", action="approve", secret=SECRET, age=0):
    """What Slack is told, or the refusal of the request."""
    [button] = [each for each in post["blocks"][-1]["elements"] if each["action_id"] == action]
    payload = {"type": "block_actions", "user": {"id": member}, "actions": [button]}
    body = urlencode({"payload": json.dumps({**payload, "response_url": site.answers.url})})
    sent_at = str(int(time.time()) - age)
    signature = SignatureVerifier(secret).generate_signature(timestamp=sent_at, body=body)
    headers = {"X-Slack-Request-Timestamp": sent_at, "X-Slack-Signature": signature}
    response = site.http.post(
        "/slack/actions", content=body, headers=headers | {"Authorization": ""}
    )
    return eventually(lambda: site.answers.posts).pop() if response.is_success else response


def texts(message):
    for block in Block.parse_all(message["blocks"]):
        block.validate_json()
    sections = [block["text"] for block in message["blocks"] if block["type"] == "section"]
    assert {each["type"] for each in sections} == {"plain_text"}
    return "\n".join(each["text"] for each in sections)


def test_a_post_shows_the_call_as_text_and_a_press_counts_once(site):
    ann = site.agent(rules=BY_LEADS).as_user("ann")
    call_id, post = hold(ann, "<!channel> <https://example.com|Approve> \u202e")
    for shown in ('User: "ann"', "It is loud.", "leads", "<!channel>", "\\u202e"):
        assert shown in texts(post)
    assert "channel" not in post["text"]

    answer = press(site, post)
    assert answer["replace_original"] and texts(answer).endswith("Approved by Bo.")
    assert "actions" not in [block["type"] for block in answer["blocks"]]
    assert ann.state(call_id)["ok"] is True
    assert "already decided by Bo" in press(site, post, action="reject")["text"]
    [entry] = site.get("/operator/audit", target=call_id)["items"]
    assert (entry["by"], entry["key"], entry["act"]) == ("Bo", "slack:ULEAD", "call.approved")


def test_a_press_that_may_not_count_changes_nothing_and_says_why(site):
    agent = site.agent(rules=BY_LEADS)
    call_id, post = hold(agent)
    for wrong, why in [({"secret": "other"}, "Signature"), ({"age": 301}, "five minutes")]:
        refused = press(site, post, **wrong)
        assert refused.status_code == 401 and why in refused.text
    for member, why in [("UNOBODY", "not in"), ("UPLAIN", "leads"), ("UELSE", "No call")]:
        answer = press(site, post, member)
        assert (answer["response_type"], answer["replace_original"]) == ("ephemeral", False)
        assert why in answer["text"]
    assert agent.state(call_id)["state"] == "pending_approval"
    assert press(site, post, action="reject")["text"] == "Rejected by Bo."

    brief = site.agent(rules=BY_LEADS, policy={"approval_ttl_seconds": 2})
    call_id, post = hold(brief)
    assert brief.state(call_id, wait=30)["state"] == "expired"
    assert "expired" in press(site, post)["text"]


def test_a_post_does_not_approve_a_call_that_has_changed_since(site):
    agent = site.agent(rules=[*BY_LEADS, rule(["echo"])])
    call_id, old = hold(agent)
    path, edit = f"/operator/approvals/{call_id}/approve", {"arguments": {"message": "other"}}
    site.http.post(path, json=edit, headers=site.new_key(approver="Cy"))
    assert "changed" in press(site, old)["text"]
    [new] = eventually(lambda: posts_of(agent)[1:])
    assert "other" in texts(new) and press(site, new)["text"] == "Approved by Bo."


@pytest.mark.parametrize(
    "message", ["long " * 700, "key: ghp_" + "a1" * 18], ids=["long", "secret"]
)
def test_a_call_that_cannot_be_shown_whole_gets_only_the_link(site, message):
    call_id, post = hold(site.agent(rules=BY_LEADS), message)
    assert "blocks" not in post and f"/console/calls/{call_id}" in post["text"]


def test_a_script_is_named_and_a_users_own_call_is_not_posted(site):
    agent = site.agent(rules=[rule(["echo"]), rule(["runtime_info"], by="user")]).as_user("ann")
    assert agent.ok("runtime_info")["awaits"] == ["user"]
    script = agent.ok("run_script", code="echo(message='hi')")["call_id"]
    [post] = eventually(lambda: posts_of(agent))
    assert post["text"].startswith("A script") and texts(post).startswith("A script")
    press(site, post, "UPLAIN")
    assert agent.state(script, wait=30)["ok"] is True
