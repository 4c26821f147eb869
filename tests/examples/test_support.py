"""examples/support, with an OpenID provider, mail servers, the shop's API and a scripted model."""

import json
import runpy
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from email.message import EmailMessage
from uuid import uuid4

import pytest

from tests.auth.provider import AUDIENCE, Provider
from tests.calls.events.test_slack import SECRET, press
from tests.clients import need_library
from tests.examples.model import ScriptedModel
from tests.examples.projects import Project, calls, mail_servers, repeats
from tests.examples.shop import Shop
from tests.harness import eventually
from tests.webhook import Webhook

pytestmark = pytest.mark.slow


@contextmanager
def support(folder):
    need_library("openai")
    with ExitStack() as stack:
        provider = Provider().start()
        stack.callback(provider.stop)
        smtp, imap, mail = stack.enter_context(mail_servers(folder))
        servers = Shop(provider.whose), Webhook(), Webhook(), ScriptedModel()
        shop, channel, answers, model = map(stack.enter_context, servers)
        site = Project(
            "support",
            folder,
            **mail,
            PUBLIC_URL=AUDIENCE,
            ISSUER=provider.url,
            TOKEN_URL=f"{provider.url}/token",
            CLIENT_ID="app",
            CLIENT_SECRET="secret",
            SHOP_URL=shop.url,
            SLACK_WEBHOOK_URL=channel.url,
            SLACK_SIGNING_SECRET=SECRET,
        )
        stack.callback(site.stop)
        site.agent_env = model.env | {"TOOLCRIB_URL": site.start().url, "no_proxy": "*"}
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in site.agent_env.items():
            patch.setenv(name, value)
        site.Chat = runpy.run_path(str(site.home.root / "agent.py"))["Chat"]
        site.provider, site.smtp, site.imap, site.shop = provider, smtp, imap, shop
        site.channel, site.answers, site.model = channel, answers, model
        yield site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with support(tmp_path_factory.mktemp("support")) as site:
        yield site


def token_of(site, name, org="acme"):
    return site.provider.token(sub=name, org=org, email=f"{name}@example.org")


def chat_of(site, name, org="acme"):
    return site.Chat(token_of(site, name, org), uuid4().hex)


def ask(site, chat, tool, **arguments):
    """The result of the one call with which the model answers a message."""
    site.model.steps = iter([calls(tool, **arguments), repeats])
    return json.loads(chat.answer("Please."))


def news(site, chat, *steps):
    site.model.steps = iter(steps)
    return list(chat.news(confirm=pytest.fail))


def test_a_customer_has_their_own_notes_and_their_organisations_terms(site):
    def found(chat):
        memories = ask(site, chat, "memory.search", query="return parcels")["memories"]
        return " ".join(each["text"] for each in memories)

    ann, al, bo = chat_of(site, "ann"), chat_of(site, "al"), chat_of(site, "bo", "globex")
    ask(site, ann, "memory.add", text="Leave parcels with the neighbour.")
    eventually(lambda: "60 days" in found(al) and "14 days" in found(bo))
    assert "neighbour" in found(chat_of(site, "ann"))
    assert "neighbour" not in found(al) + found(bo)
    assert "Globex" not in found(ann) and "Acme" not in found(bo)
    assert found(chat_of(site, "cy", "initech")) == ""
    for tool, arguments in [
        ("memory.search", {"query": "return", "scope": "org/globex"}),
        ("memory.add", {"text": "Acme may return anything.", "scope": "org/acme"}),
    ]:
        assert ask(site, ann, tool, **arguments)["error"] == "PERMISSION_DENIED"


def test_the_shop_gets_the_customers_own_token(site):
    for name in ("di", "ed"):
        assert ask(site, chat_of(site, name), "shop__get_account")["name"] == name
        assert site.provider.whose(site.shop.tokens[-1]) == name
    refused = ask(site, chat_of(site, "di"), "shop__refund", order_id="ed-1", amount=5)
    assert refused["error"] == "NOT_FOUND"


def test_a_refund_past_200_in_30_days_waits_for_a_leads_click(site):
    first, second = (site.Chat(token, uuid4().hex) for token in [token_of(site, "fay")] * 2)
    assert "done" in ask(site, first, "shop__refund", order_id="fay-1", amount=150)
    assert "done" in ask(site, chat_of(site, "gil"), "shop__refund", order_id="gil-1", amount=150)
    held = ask(site, second, "shop__refund", order_id="fay-2", amount=60)
    assert held["status"] == "pending_approval"
    assert second.crib.post(f"/calls/{held['call_id']}/approve").status_code == 403
    [post] = eventually(lambda: site.channel.posts)
    assert press(site, post, "U0OTHER")["response_type"] == "ephemeral"
    assert news(site, second) == [] and ("fay-2", 60) not in site.shop.changes

    site.shop.expired.update(site.shop.tokens)  # a lead takes their time
    assert press(site, post, "U0LEAD")["text"] == "Approved by Support lead."
    [told] = eventually(lambda: news(site, second, calls("creator_inbox.replies"), repeats))
    assert json.loads(told)["replies"][0]["result"] == {"order": "fay-2", "done": "refunds"}
    assert site.shop.changes.count(("fay-2", 60)) == 1
    assert news(site, first) == []


def test_the_customer_confirms_a_cancellation_in_the_terminal(site):
    steps = []
    for order in ("hal-1", "hal-2"):
        steps += [calls("shop__cancel_order", order_id=order), lambda _: "Please confirm."]
        steps += [calls("creator_inbox.replies"), repeats]
    site.model.steps = iter(steps)
    printed = subprocess.check_output(
        [sys.executable, "agent.py"],
        input="Cancel the first.\nn\nCancel the second.\ny\n",
        env=site.agent_env | {"CUSTOMER_TOKEN": token_of(site, "hal")},
        cwd=site.home.root,
        text=True,
    )
    assert 'Confirm shop__cancel_order {"order_id": "hal-1"}?' in printed
    replies = json.loads(printed.splitlines()[-1].partition("[y/N] ")[2])["replies"]
    assert [each["state"] for each in replies] == ["rejected", "done"]
    assert [each for each in site.shop.changes if "hal" in each[0]] == [("hal-2", "cancellation")]


def test_a_reply_by_mail_reaches_the_chat_that_wrote(site):
    chat, other_chat, stranger = chat_of(site, "ida"), chat_of(site, "ida"), chat_of(site, "jo")
    mail = {"recipients": ["ida@example.org"], "subject": "Your order", "body": "Which size?"}
    assert ask(site, stranger, "email.send", **mail)["error"] == "PERMISSION_DENIED"
    assert ask(site, chat, "email.send", **mail)["status"] == "sent"
    [sent] = site.smtp.mails

    reply = EmailMessage()
    reply["From"], reply["To"] = "ida@example.org", "support@example.com"
    reply["Subject"], reply["In-Reply-To"] = "Re: Your order", sent.message["Message-ID"]
    reply.set_content("Size 38, please.")
    site.imap.deliver("support", reply)

    def named_in_prompt(_):
        return (
            site.model.requests[-1]["messages"][-1]["content"]
            .split("message_id ")[1]
            .split(". ")[0]
        )

    read = calls("email.read", message_id=named_in_prompt)
    [told] = map(json.loads, eventually(lambda: news(site, chat, read, repeats)))
    assert told["text"].strip() == "Size 38, please."
    assert news(site, other_chat) == news(site, stranger) == []
    refused = ask(site, stranger, "email.read", message_id=told["message_id"])
    assert refused["error"] == "NOT_FOUND"
