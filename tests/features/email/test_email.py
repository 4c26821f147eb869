import asyncio
import hashlib
import json

import pytest

from tests.smtp import SmtpServer
from toolcrib import Caller, Context
from toolcrib.core.home import Home
from toolcrib.core.profile import Profile
from toolcrib.core.settings import SettingsFile
from toolcrib.features.email.tool import EmailTool, Send
from toolcrib.features.workspace.policy import Workspaces

ANN, BOB = "ann@example.com", "bob@example.com"
USER = {"id": "me", "email": "Pat <pat@home.example>", "is_user_email": True}


class Agent:
    """Calls the tool as the profile `scribe`."""

    def __init__(self, folder):
        self.path = folder / "config/settings.json"
        self.path.parent.mkdir()
        self.tool = EmailTool(None, None, None, Workspaces(Home(folder)))
        self.root = folder / "workspaces/scribe"
        self.root.mkdir(parents=True)
        self.profile = Profile(id="scribe", allowed_tools=["email"])

    def configure(self, *accounts, **settings):
        email = {"require_confirmation": False, "accounts": accounts, **settings}
        self.path.write_text(json.dumps({"tool_config": {"email": email}}, indent=1))
        self.tool.settings_file = SettingsFile(self.path)

    def call(self, action, approved=False, previewed=None, **arguments):
        caller = Caller("scribe", "ann")
        ctx = Context(self.profile, approved=approved, previewed=previewed, caller=caller)
        return json.loads(asyncio.run(self.tool.execute({"action": action, **arguments}, ctx)))

    def send(self, **changes):
        return self.call("send", **{"subject": "Hi", "body": "Hello", "recipients": ANN, **changes})

    def allow(self, patterns):
        email = {"allowed_recipients": patterns}
        self.profile = Profile(id="scribe", allowed_tools=["email"], email=email)


@pytest.fixture
def server(tmp_path):
    with SmtpServer(tmp_path, password="pä€") as server:
        yield server


@pytest.fixture
def agent(tmp_path, server):
    agent = Agent(tmp_path)
    agent.configure(server.account(), USER)
    return agent


def test_a_mail_arrives_whole_with_its_signature(agent, server):
    agent.configure(server.account(email="Scribe <agent@example.com>", signature="Scribe\nACME"))
    result = agent.send(subject="Grüße", body="東京\n", recipients="José <a@example.com>", cc=[BOB])
    [mail] = server.mails
    assert result == {
        "status": "sent",
        "message_id": mail.message["Message-ID"],
        "accepted": ["a@example.com", BOB],
        "refused": [],
    }
    assert [mail.message[name] for name in ("From", "To", "Cc", "Subject")] == [
        "Scribe <agent@example.com>",
        "José <a@example.com>",
        BOB,
        "Grüße",
    ]
    assert mail.message["Date"].datetime.tzinfo
    assert mail.text == "東京\n\n-- \nScribe\nACME\n"


@pytest.mark.parametrize("body", ["a\n.\nMAIL FROM:<x>\n", "a\0b\n", "x" * 5000 + "\n", "From a\n"])
def test_a_body_stays_text(agent, server, body):
    agent.send(body=body)
    assert [mail.text for mail in server.mails] == [body]
    assert b"\0" not in server.mails[0].raw


def test_one_refused_recipient_is_partial_with_both_lists(agent, server):
    server.replies[BOB] = "550 No such user"
    result = agent.send(recipients=[ANN, BOB])
    assert (result["status"], result["accepted"], result["refused"]) == ("partial", [ANN], [BOB])
    assert result["reasons"] == {BOB: "550 No such user"}
    assert server.mails[0].recipients == [ANN]


@pytest.mark.parametrize(
    ("recipients", "expected"),
    [
        ('"Roe, Ann" <ann@example.com>', [ANN]),
        (f'"Roe, Ann" <{ANN}>, {BOB}', [ANN, BOB]),
        ([f"Roe, Ann <{ANN}>"], [ANN]),
        ([ANN, "ann@EXAMPLE.com"], [ANN]),
        (["User", BOB], ["pat@home.example", BOB]),
    ],
)
def test_recipients_as_models_write_them(agent, server, recipients, expected):
    assert agent.send(recipients=recipients)["accepted"] == expected
    assert server.mails[0].recipients == expected


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[("subject", f"Hi{end}Bcc: {BOB}") for end in ("\n", "\r", "\r\n", "\x85", "\u2028")],
        ("subject", "x" * 901),
        ("recipients", []),
        ("recipients", [ANN, "a@"]),
        ("recipients", [f"a{n}@example.com" for n in range(101)]),
        ("cc", [f"{ANN}\nBcc: {BOB}"]),
    ],
)
def test_bad_arguments_name_their_field_and_send_nothing(agent, server, field, value):
    result = agent.send(**{field: value})
    assert result["error"] == "INVALID_ARGUMENTS"
    assert result["message"].startswith(field)
    assert server.mails == []


def test_user_needs_an_account_marked_so(agent, server):
    agent.configure(server.account())
    assert "is_user_email" in agent.send(recipients="user")["message"]


def test_by_default_a_preview_comes_first_and_confirmation_or_approval_sends(agent, server):
    agent.configure(server.account(signature="S"), USER, require_confirmation=None)
    result = agent.send(cc="user")
    assert result["status"] == agent.send(confirmation="no")["status"] == "awaiting_confirmation"
    assert result["preview"] == {
        "from": "agent@example.com",
        "to": [ANN],
        "cc": ['"Pat" <pat@home.example>'],
        "subject": "Hi",
        "body": "Hello\n\n-- \nS",
    }
    assert server.logins == []
    agent.send(subject="confirmed", confirmation="Confirmed")
    agent.send(subject="approved", approved=True)
    assert server.subjects == ["confirmed", "approved"]


@pytest.mark.parametrize(
    ("allowed", "arguments", "outcome"),
    [
        (["*@example.com"], {"recipients": [ANN, BOB]}, "sent"),
        (["*@example.com"], {"recipients": [ANN, "a@other.example"]}, "PERMISSION_DENIED"),
        (["*@example.com"], {"cc": "a@other.example", "approved": True}, "PERMISSION_DENIED"),
        (["*@example.com"], {"recipients": "user"}, "PERMISSION_DENIED"),
        (["user"], {"recipients": ["user", "PAT@home.example"]}, "sent"),
        (["user"], {}, "PERMISSION_DENIED"),
        ([], {}, "PERMISSION_DENIED"),
    ],
)
def test_one_recipient_that_is_not_allowed_stops_a_mail(agent, server, allowed, arguments, outcome):
    agent.allow(allowed)
    result = agent.send(**arguments)
    assert result.get("status", result.get("error")) == outcome
    assert len(server.mails) == (outcome == "sent")


MARKS = {
    "theirs": {"agent_default": "other"},
    "plain": {},
    "default": {"is_default": True, "agent_default": "other"},
    "own": {"agent_default": "scribe"},
}


@pytest.mark.parametrize(
    ("count", "named", "outcome"),
    [
        (4, "plain", "plain@example.com"),
        (4, "default", "default@example.com"),
        (4, None, "own@example.com"),
        (3, None, "default@example.com"),
        (2, None, "plain@example.com"),
        (1, None, "UNAVAILABLE"),
        (0, None, "UNAVAILABLE"),
        (4, "theirs", "PERMISSION_DENIED"),
        (4, "nobody's", "NOT_FOUND"),
        (4, "me", "NOT_FOUND"),
    ],
)
def test_the_account_is_the_named_then_own_then_default_then_first(
    agent, server, count, named, outcome
):
    accounts = [server.account(id=id, email=f"{id}@example.com", **MARKS[id]) for id in MARKS]
    agent.configure(USER, *accounts[:count])
    assert (agent.send(account_id=named).get("error") or server.mails[0].sender) == outcome


def test_accounts_shows_no_password_and_no_other_agents_account(agent, server):
    agent.configure(USER, *(server.account(id=id, **marks) for id, marks in MARKS.items()))
    accounts = agent.call("accounts")["accounts"]
    listed = [(each["id"], each["can_send"]) for each in accounts]
    assert listed == [("own", True), ("default", True), ("plain", True), ("me", False)]
    assert "pä€" not in str(accounts)


def test_status_logs_in_to_each_account_and_sends_nothing(agent, server):
    theirs = server.account(id="theirs", agent_default="other")
    agent.configure(server.account(), server.account(id="old", password="stale"), theirs, USER)
    good, bad = agent.call("status")["accounts"]
    assert (good["id"], good["reachable"], bad["id"], bad["reachable"]) == ("main", 1, "old", 0)
    assert "535" in bad["detail"]
    assert agent.call("status", account_id="main")["accounts"] == [good]
    assert agent.call("status", account_id="theirs")["error"] == "PERMISSION_DENIED"
    assert server.mails == []


def test_doctor_reports_each_account_and_a_profile_without_one(agent, server):
    theirs = {"agent_default": "other"}
    agent.configure(server.account(**theirs), server.account(id="old", password="x", **theirs))
    findings = asyncio.run(agent.tool.diagnose([agent.profile]))
    assert [finding.level for finding in findings] == ["ok", "failure", "warning"]
    assert "scribe" in findings[2].detail


def test_a_broken_account_is_reported_with_its_line(agent, server):
    agent.configure(server.account(security="ssl"))
    line = agent.path.read_text().partition('"ssl"')[0].count("\n") + 1
    message = agent.send()["message"]
    assert message.startswith(f"config/settings.json:{line}: tool_config.email.accounts.0.security")
    assert "'tls', 'starttls' or 'none'" in message


@pytest.mark.parametrize(
    "key", ["agent_defualt", "agentDefault", "Agent-Default", "default_agent", "allowed_recipients"]
)
def test_a_misspelled_or_misplaced_restriction_opens_no_account(agent, server, key):
    agent.configure(server.account(**{key: "other"}))
    assert f"There is no key '{key}'" in agent.send()["message"]
    assert server.mails == []


def test_the_owners_keys_in_an_account_are_left_alone(agent, server):
    agent.configure(server.account(**{"x-colour": "red"}))
    assert agent.send()["status"] == "sent"


@pytest.mark.parametrize(
    ("allowed", "given"), [("kate", "\u212aate"), ("åsa", "\u212bsa"), ("ωmega", "\u2126mega")]
)
def test_a_look_alike_is_not_the_allowed_address(agent, server, allowed, given):
    agent.configure(server.account(), {**USER, "email": f"{allowed}@example.com"})
    for pattern in ("user", f"{allowed}@example.com"):
        agent.allow([pattern])
        assert agent.send(recipients=f"{given}@example.com")["error"] == "PERMISSION_DENIED"
    assert agent.send(recipients=f"{allowed.upper()}@example.com")["status"] == "sent"


def test_with_many_users_the_operators_address_is_neither_offered_nor_reached(agent, server):
    agent.profile = Profile(id="scribe", allowed_tools=["email"], per_user=True)
    assert agent.send(cc=["User"])["error"] == "PERMISSION_DENIED"
    assert "pat@" not in json.dumps(agent.call("accounts"))
    assert '"user' not in json.dumps(agent.tool.definition(profile=agent.profile))
    assert server.mails == []


def test_attachments_are_offered_only_with_read_file(agent):
    assert "attachments" not in json.dumps(agent.tool.definition(profile=agent.profile))
    reads = Profile(id="scribe", allowed_tools=["email", "read_file"])
    assert json.dumps(agent.tool.definition(profile=reads)).count("attachments") == 2


@pytest.mark.parametrize(
    ("name", "arrives_as", "media_type"),
    [
        ("chart.png", "chart.png", "image/png"),
        ('a "b"; c.csv', 'a "b"; c.csv', "text/csv"),
        ("Grüße 東京.txt", "Grüße 東京.txt", "text/plain"),
        ("a\nBcc: b=?c\u202e.eml", "a_Bcc: b=_c_.eml", "application/octet-stream"),
    ],
)
def test_an_attachment_arrives_byte_for_byte(agent, server, name, arrives_as, media_type):
    (agent.root / name).write_bytes(data := bytes(range(256)) + b"\n.\n")
    assert agent.send(attachments=[name])["status"] == "sent"
    [mail] = server.mails
    [part] = mail.message.iter_attachments()
    assert (part.get_filename(), part.get_content_type()) == (arrives_as, media_type)
    assert part.get_payload(decode=True) == data
    assert mail.message.get_body().get_content().strip() == "Hello"
    assert mail.raw.isascii()


def test_an_attachment_that_may_not_or_cannot_go_stops_the_mail(agent, server):
    (agent.root / "link").symlink_to(agent.path)
    (agent.root / "half").write_bytes(bytes(10 * 2**20 + 1))
    cases = [["link"], [str(agent.path)], ["absent"], ["half", "half"]]
    errors = [agent.send(attachments=paths)["error"] for paths in cases]
    assert errors == ["PERMISSION_DENIED", "PERMISSION_DENIED", "NOT_FOUND", "TOO_LARGE"]
    assert server.mails == []


def test_rules_see_bare_addresses_and_a_read_of_each_attachment(agent):
    args = Send(subject="", body="", recipients=["Boss <CEO@Example.com>", "user"])
    args.attachments = [f"{agent.root}/x/../a.txt"]
    own, read = asyncio.run(agent.tool.subjects("send", args, Context(agent.profile)))
    assert own.args == {
        "subject": "",
        "body": "",
        "recipients": ["ceo@example.com", "pat@home.example"],
        "cc": [],
        "attachments": ["a.txt"],
        "account_id": "main",
        "confirmation": None,
    }
    assert read[:3] == ("read_file", "", {"path": "a.txt"})


def test_only_the_bytes_that_the_approver_was_shown_are_sent(agent, server):
    (agent.root / "a.txt").write_text("one")
    args = Send(subject="Hi", body="Hello", recipients=[ANN], attachments=["a.txt"])
    shown = asyncio.run(agent.tool.preview(args, Context(agent.profile)))
    digest = hashlib.sha256(b"one").hexdigest()
    assert shown == {
        "from": "agent@example.com",
        "to": [ANN],
        "cc": [],
        "subject": "Hi",
        "body": "Hello",
        "attachments": [
            {"name": "a.txt", "media_type": "text/plain", "bytes": 3, "sha256": digest}
        ],
    }
    assert agent.send(attachments=["a.txt"], previewed=shown)["status"] == "sent"
    (agent.root / "a.txt").write_text("two")
    assert agent.send(attachments=["a.txt"], previewed=shown)["error"] == "CONFLICT"
    assert len(server.mails) == 1


@pytest.mark.parametrize(
    ("step", "reply", "retryable"),
    [
        ("MAIL", SmtpServer.HANG_UP, True),
        (ANN, "550 No such user", True),
        ("DATA", "451 Try later", True),
        ("DATA", SmtpServer.HANG_UP, None),
    ],
)
def test_only_a_mail_that_surely_did_not_leave_is_retryable(agent, server, step, reply, retryable):
    server.replies[step] = reply
    assert agent.send().get("retryable") is retryable
