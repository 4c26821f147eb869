import json
import secrets
import time
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

import pytest
from sqlalchemy import select

from tests.harness import Site, eventually
from tests.imap import Dovecot
from tests.smtp import SmtpServer
from tests.web import WebServer, closed_port
from toolcrib.db.tables import mailboxes

pytestmark = pytest.mark.slow

ANN, BOB, EVE = "ann@a.example", "bob@b.example", "eve@e.example"
QUOTE = "On 2 Jan 2027, at 10:30, Pat wrote:\n> Red or blue?"


def mail(subject="Hello", body="Hi there", sender=ANN, answers=None, **headers):
    message = EmailMessage()
    usual = {"From": sender, "Subject": subject, "Date": formatdate(), "References": answers}
    for name, value in {**usual, "Message_ID": make_msgid(domain="a.example"), **headers}.items():
        if value:
            message[name.replace("_", "-")] = value
    message.set_content(body)
    return message


class Office:
    """A new mailbox, and an account on it that is being watched."""

    def __init__(self, site, dovecot, smtp):
        self.site, self.dovecot, self.smtp = site, dovecot, smtp
        self.name = f"m{secrets.token_hex(4)}"

    def configure(self, *readers, **changes):
        account = self.smtp.account() | self.dovecot.account(self.name) | changes
        email = {"accounts": [{**account, "readers": [each.id for each in readers]}]}
        self.site.write_settings(
            {"tool_config": {"email": email | {"require_confirmation": False}}}
        )

    def open(self, *readers, **changes):
        def watched():
            with self.site.database() as db:
                return len(db.scalars(select(mailboxes).where(mailboxes.c.uid_validity > 0)).all())

        before = watched()
        self.configure(*readers, **changes)
        eventually(lambda: watched() > before)

    def reader(self, **profile):
        self.configure(agent := self.site.agent(**profile))
        return agent

    def deliver(self, *mails, **options):
        self.dovecot.deliver(self.name, *mails, **options)
        return None if isinstance(mails[0], bytes) else mails[0]["Message-ID"]


@pytest.fixture(scope="module")
def dovecot():
    with Dovecot() as dovecot:
        yield dovecot


@pytest.fixture
def smtp(tmp_path):
    with SmtpServer(tmp_path, password=Dovecot.PASSWORD) as smtp:
        yield smtp


@pytest.fixture(scope="module")
def own_site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("home")).start()
    yield site
    site.stop()


@pytest.fixture
def office(own_site, dovecot, smtp):
    return Office(own_site, dovecot, smtp)


def subjects(agent, **filters):
    return [each["subject"] for each in agent.ok("email.search", **filters)["messages"]]


def received(agent, count=0):
    def events():
        items = agent.request("GET", "events").json()["items"]
        return [each for each in items if each["kind"] == "mail_received"]

    eventually(lambda: len(events()) >= count)
    return events()


def send(agent, *to):
    return agent.ok("email.send", subject="Order", body="Which size?", recipients=to)["message_id"]


def test_search_filters_and_pages_from_the_newest(office):
    agent, old = office.reader(), datetime.now(UTC) - timedelta(days=3)
    office.deliver(mail("Old", Date=formatdate(old.timestamp())), msg_time=old, flags=[r"\Seen"])
    office.deliver(*(mail(f"n{n}") for n in range(21)), mail("Köln", "a (50%) cut", BOB, Date=None))
    first = agent.ok("email.search")
    assert first["messages"][0].keys() == {
        "message_id",
        "from",
        "subject",
        "date",
        "snippet",
        "unread",
    }
    assert [each["snippet"] for each in first["messages"][:2]] == ["a (50%) cut", "Hi there"]
    assert subjects(agent, cursor=first["next"]) == ["n1", "n0", "Old"]
    since = (old + timedelta(minutes=1)).isoformat()
    assert subjects(agent, cursor=first["next"], since=since) == ["n1", "n0"]
    assert subjects(agent, unread=False) == ["Old"]
    for filters in ({"query": "köln (50%)"}, {"from": "bob@", "since": since, "unread": True}):
        assert subjects(agent, **filters) == ["Köln"]
    assert subjects(agent, query='x"\r\nA LOGOUT {3}') == []
    assert "Archive" in agent.fails("email.search", folder="Nope\r\n")["message"]


def test_only_readers_read_or_are_offered_it_and_users_are_not_pooled_unasked(office):
    agent, other = office.reader(), office.site.agent()
    id = office.deliver(mail())
    for refused in (other, agent.as_user("ann")):
        assert refused.fails("email.search")["error"] == "PERMISSION_DENIED"
        assert refused.fails("email.read", message_id=id)["error"] == "PERMISSION_DENIED"
    assert ["=search" in each.tools()["email"]["description"] for each in (agent, other)] == [1, 0]


def test_a_user_does_not_learn_the_names_of_folders(office):
    ann = office.reader(per_user=True).as_user("ann")
    assert "Archive" not in str(ann.call("email.search", folder="x"))
    assert "Archive" in office.reader().fails("email.search", folder="x")["message"]


def test_read_marks_nothing_and_mark_moves_and_deletes_nothing(office):
    agent, verdict = office.reader(), "mx.example.com; dmarc=fail"
    message = mail("Re: x", f"Yes.\n{QUOTE}", answers="<a@b>", Authentication_Results=verdict)
    message["Authentication-Results"] = "mx.example.com; dmarc=pass"
    message.add_attachment("a,b", filename="../../data.csv")
    id = office.deliver(message)
    read = agent.ok("email.read", message_id=id.strip("<>"))
    assert (read["text"], read["thread"], read["authentication"]) == (
        "Yes.",
        ["<a@b>", id],
        verdict,
    )
    (path,) = read["attachments"]
    assert path.startswith("mail/")
    assert "a,b" in json.dumps(agent.ok("read_file", path=path))
    assert agent.ok("email.read", message_id=id, full=True, offset=5)["text"] == QUOTE
    assert subjects(agent, unread=True) == ["Re: x"]
    assert agent.fails("email.mark", message_id=id, folder="Trash")["error"] == "PERMISSION_DENIED"
    agent.ok("email.mark", message_id=id, read=True, folder="archive")
    assert (subjects(agent), subjects(agent, folder="Archive", unread=False)) == ([], ["Re: x"])
    assert agent.ok("email.read", message_id=id)["folder"] == "Archive"


def test_a_quote_is_compared_with_the_mail_in_the_mailbox(office):
    agent, asked = office.reader(), office.deliver(mail(body="Red or blue?"))
    agent.ok("email.mark", message_id=asked, folder="Archive")
    for body, text in [(f"Hallo\n{QUOTE}", "Hallo"), (f"Hallo\n{QUOTE} Red",) * 2]:
        id = office.deliver(mail("AW: Hello", body, answers=asked))
        assert agent.ok("email.read", message_id=id)["text"] == text


def test_the_plain_version_is_read_where_the_html_one_is_empty(office):
    agent, message = office.reader(), mail()
    message.add_alternative("<html><body></body></html>", subtype="html")
    assert agent.ok("email.read", message_id=office.deliver(message))["text"] == "Hi there"


def test_a_mail_with_no_id_can_be_read_and_one_past_the_limit_says_so(office):
    agent = office.reader()
    large = b"Subject: large\r\n\r\n" + (b"x" * 1022 + b"\r\n") * 36 * 1024
    office.deliver(mail(body="one", Message_ID=None), mail(body="two", Message_ID=None), large)
    large, *small = (each["message_id"] for each in agent.ok("email.search")["messages"])
    assert [agent.ok("email.read", message_id=id)["text"] for id in small] == ["two", "one"]
    assert "limit is 35 MB" in agent.fails("email.read", message_id=large)["message"]
    agent.ok("email.reply", message_id=small[0], body="Fine.")
    assert office.smtp.mails[0].message["In-Reply-To"] is None


@pytest.mark.parametrize("more", [0, 1])
def test_a_mail_that_is_fetched_in_pieces_is_whole(office, more):
    agent, head = office.reader(), b"Message-ID: <1@a>\r\nContent-Type: text/csv\r\n\r\n"
    data = secrets.token_hex(2**21).encode()[: 2**22 - len(head) - 3 + more] + b".\r\n"
    office.deliver(head + data)
    (path,) = agent.ok("email.read", message_id="<1@a>")["attachments"]
    assert (office.site.home.workspaces / agent.id / path).read_bytes() == data


def test_a_reply_stays_in_its_thread_and_is_judged_as_a_send(office):
    agent = office.reader(require_approval=["email.send"], email={"allowed_recipients": [ANN, BOB]})
    to = f"{office.name}@example.com, {BOB}"
    id = office.deliver(mail("Grüße", answers="<a@b>", To=to))
    held = agent.ok("email.reply", message_id=id, body="Thanks.", all=True)["call_id"]
    assert office.site.get(f"/operator/approvals/{held}")["preview"]["cc"] == [BOB]
    office.site.http.post(f"/operator/approvals/{held}/approve")
    (sent,) = office.smtp.wait_for()
    assert (sent.recipients, sent.message["Subject"]) == ([ANN, BOB], "Re: Grüße")
    assert (sent.message["In-Reply-To"], sent.message["References"]) == (id, f"<a@b> {id}")

    for refused in (mail(Reply_To=EVE), mail(Auto_Submitted="auto-replied")):
        result = agent.fails("email.reply", message_id=office.deliver(refused), body="x")
        assert result["error"] == "PERMISSION_DENIED"
    agent.change(allowed_tools=["email", "!email.send"], require_approval=[])
    assert agent.fails("email.reply", message_id=id, body="x")["error"] == "TOOL_NOT_ALLOWED"
    agent.change(allowed_tools=["email.reply"], arguments={"email.send": {"cc": BOB}})
    assert agent.ok("email.reply", message_id=id, body="x")["accepted"] == [ANN, BOB]


def test_a_mail_vouches_for_nothing_but_a_reply_may_go_where_the_conversation_wrote(office):
    rule = {"tools": ["email.send"], "when": "exposed && !vouched(args.recipients)", "then": "deny"}
    agent = office.reader(rules=[rule], trusted_tools=["email.s*", "email.re*"]).as_user(None, "a")
    sent = send(agent, ANN)
    hers, strangers = (office.deliver(mail(sender=each, answers=sent)) for each in (ANN, EVE))
    agent.ok("email.read", message_id=strangers)
    agent.fails("email.reply", message_id=strangers, body="x")
    agent.fails("email.send", subject="x", body="x", recipients=[EVE])
    agent.ok("email.reply", message_id=hers, body="x")
    other = agent.as_user(None, "b")
    other.ok("email.search")
    other.fails("email.reply", message_id=hers, body="x")


def test_a_user_gets_only_what_their_recipients_answer(office):
    support, assistant = office.site.agent(per_user=True), office.site.agent()
    office.open(support, assistant)
    ann, bob = support.as_user("ann", "chat-1"), support.as_user("bob")
    sent, _ = send(ann, ANN), send(bob, BOB)
    hers = office.deliver(mail("Re: Order", "Hi\n> Which size? Large.", answers=sent, Reply_To=EVE))
    hidden = [mail("stranger", sender=EVE, answers=sent), mail("Re: Order", sender=ANN)]
    bounce = mail("Failed", f"Message-ID: {sent}", "MAILER-DAEMON@a.example")
    office.deliver(*hidden, bounce)

    reply, bounced = received(ann, 2)
    assert (reply["id"], reply["conversation"], reply["in_reply_to"]) == (hers, "chat-1", sent)
    assert (bounced["bounce"], "subject" in bounced) == (True, False)
    assert [each["id"] for each in received(assistant)] == [each["Message-ID"] for each in hidden]
    assert (subjects(ann), subjects(bob), received(bob)) == (["Re: Order"], [], [])
    assert "Large." in ann.ok("email.read", message_id=hers)["text"]
    for agent, id in [(bob, hers), *((ann, each["Message-ID"]) for each in (*hidden, bounce))]:
        for action, more in (("read", {}), ("mark", {"read": True}), ("reply", {"body": "x"})):
            assert agent.fails(f"email.{action}", message_id=id, **more)["error"] == "NOT_FOUND"
    assert ann.ok("email.reply", message_id=hers, body="Noted.")["accepted"] == [ANN]
    office.site.http.delete("/operator/users", params={"user": "ann"}).raise_for_status()
    assert subjects(ann) == []


def test_each_new_mail_is_announced_once(new_site, new_database, dovecot, smtp):
    site = new_site(new_database())
    office, agent = Office(site, dovecot, smtp), site.agent()
    office.deliver(mail("there before"))
    site.start("--workers", 2)
    office.open(agent)
    mails = [mail(step) for step in ("plain", "kicked", "renumbered", "crashed")]
    office.deliver(mails[0])
    received(agent, 1)
    dovecot.admin("kick", f"{office.name}@example.com")
    office.deliver(mails[1])
    received(agent, 2)
    time.sleep(1)  # an arrival's time is in whole seconds
    dovecot.admin("mailbox", "update", "-u", office.name, "--uid-validity", "7", "INBOX")
    office.deliver(mails[2])
    received(agent, 3)
    site.kill()
    office.deliver(mails[3])
    site.start("--workers", 2)
    assert [each["id"] for each in received(agent, 4)] == [each["Message-ID"] for each in mails]


def test_tls_and_oauth_log_in_and_each_failure_names_its_cause(office):
    agent, dovecot = office.site.agent(), office.dovecot
    with WebServer() as provider, closed_port() as down:
        provider.serve("/", json.dumps({"access_token": Dovecot.PASSWORD}), "application/json")
        oauth = {"token_url": provider.url + "/", "client_id": "c", "client_secret": "s"}
        tls = {"imap_security": None, "imap_port": dovecot.tls_port}
        for changes, cause in [
            (tls, None),
            ({"imap_security": "starttls", "password": None, "oauth": oauth}, None),
            (tls | {"ca_file": None}, "certificate"),
            ({"imap_port": down}, "imap_port"),
            ({"password": "hunter2"}, "username and password"),
        ]:
            office.configure(agent, smtp_server=None, **changes)
            check = office.site.http.post(f"/operator/email/accounts/{office.name}/test").json()
            assert check["reachable"] is (cause is None), check
            assert cause is None or cause in agent.fails("email.search")["message"]
    assert "hunter2" not in check["detail"] + office.site.log()
    assert "username and password" in office.site.run("doctor", check=False).stdout
