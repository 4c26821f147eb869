import asyncio
import socket
from base64 import b64encode

import pytest

from tests.smtp import SmtpServer
from toolcrib import File, ToolError
from toolcrib.features.email import smtp
from toolcrib.features.email.address import Mailbox
from toolcrib.features.email.login import Login
from toolcrib.features.email.settings import Account
from toolcrib.features.email.smtp import Mail

ANN, BOB = "ann@example.com", "bob@example.com"


def send(account, to=(ANN,), timeout=30):
    account = Account(**account)
    mail = Mail(account.mailbox, [Mailbox.parse(each) for each in to], [], "Hi", "Hello")
    return asyncio.run(smtp.send(Login(account, None, timeout), mail, "<1@example.com>"))


def failure(*args, **kwargs):
    with pytest.raises(ToolError) as caught:
        send(*args, **kwargs)
    return caught.value.result


@pytest.fixture
def server(tmp_path):
    with SmtpServer(tmp_path) as server:
        yield server


@pytest.mark.parametrize("security", ["tls", "starttls", "none"])
@pytest.mark.parametrize("password", [None, "pä€"])
def test_each_mode_delivers_with_and_without_a_login(tmp_path, security, password):
    with SmtpServer(tmp_path, security, password) as server:
        assert send(server.account()) == {}
    assert [(m.sender, m.recipients) for m in server.mails] == [("agent@example.com", [ANN])]
    assert server.logins == ([("agent@example.com", password)] if password else [])


@pytest.mark.parametrize("without", ["PLAIN", "LOGIN"])
def test_either_login_method_carries_a_username_and_a_variable(tmp_path, monkeypatch, without):
    monkeypatch.setenv("MAIL_SECRET", "pä€")
    with SmtpServer(tmp_path, "starttls", "pä€", auth_exclude_mechanism=[without]) as server:
        send(server.account(password=None, password_env="MAIL_SECRET", username="josé"))
    assert server.logins == [("josé", "pä€")]


def test_an_unset_variable_is_not_taken_for_no_password(server):
    result = failure(server.account(password_env="hunter2"))
    assert "password_env" in result["message"]
    assert "hunter2" not in result["message"]
    assert server.mails == []


@pytest.mark.parametrize(
    ("real", "configured", "timeout"),
    [("tls", "starttls", 0.3), ("tls", "none", 0.3), ("starttls", "tls", 30)],
)
def test_the_wrong_mode_for_a_port_names_the_setting(tmp_path, real, configured, timeout):
    with SmtpServer(tmp_path, real) as server:
        result = failure(server.account(security=configured), timeout=timeout)
    assert result["error"] == "UNAVAILABLE"
    assert f'security, which is "{configured}"' in result["message"]


def test_a_password_never_goes_unencrypted_unless_that_is_written(tmp_path):
    with SmtpServer(tmp_path, "none", "secret") as server:
        result = failure(server.account(security=None))
    assert "STARTTLS" in result["message"]
    assert (server.logins, server.mails) == ([], [])


@pytest.mark.parametrize("security", ["tls", "starttls"])
@pytest.mark.parametrize(
    ("name", "changes"), [("127.0.0.1", {"ca_file": None}), ("other.example", {})]
)
def test_a_certificate_of_another_issuer_or_name_is_refused(tmp_path, security, name, changes):
    with SmtpServer(tmp_path, security, "secret", name) as server:
        result = failure(server.account(**changes))
    assert "certificate" in result["message"]
    assert "ca_file" in result["message"]
    assert server.logins == []


def test_a_missing_ca_file_is_named(server, tmp_path):
    account = server.account(security="starttls", ca_file=str(tmp_path / "gone.pem"))
    assert "ca_file" in failure(account)["message"]


def test_a_server_that_is_down_is_named_with_its_settings(server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        result = failure(server.account(smtp_port=port))
    assert result["error"] == "UNAVAILABLE"
    for words in (f"127.0.0.1:{port}", "'main'", "smtp_server", "Nothing was sent"):
        assert words in result["message"]


def test_a_refused_password_is_not_repeated_even_if_the_server_quotes_it(tmp_path):
    forms = ["wrong!", *(b64encode(s).decode() for s in (b"wrong!", b"\0me\0wrong!"))]
    with SmtpServer(tmp_path, "tls", "right") as server:
        server.replies["AUTH"] = f"535 Not accepted: {' '.join(forms)}"
        message = failure(server.account(username="me", password="wrong!"))["message"]
    assert "535 Not accepted" in message
    assert "username and password" in message
    assert not any(form in message for form in forms)


def test_a_server_that_wants_a_login_says_so(tmp_path):
    with SmtpServer(tmp_path, "tls", "right") as server:
        result = failure(server.account(password=None))
    assert result["error"] == "MAIL_REFUSED"
    assert "530" in result["message"]
    assert "password" in result["message"]


def test_when_every_recipient_is_refused_each_reason_is_given(server):
    server.replies = {ANN: "550 No such user", BOB: "452 Mailbox full"}
    result = failure(server.account(), [ANN, BOB])
    assert (result["error"], result["reasons"]) == ("MAIL_REFUSED", server.replies)


@pytest.mark.parametrize(
    ("step", "reply", "code"),
    [
        ("MAIL", SmtpServer.HANG_UP, "UNAVAILABLE"),
        (BOB, SmtpServer.SILENCE, "UNAVAILABLE"),
        (BOB, "421 Shutting down", "UNAVAILABLE"),
        ("DATA", "554 Looks like spam", "MAIL_REFUSED"),
        ("DATA", "451 Try later", "MAIL_REFUSED"),
    ],
)
def test_a_mail_that_surely_did_not_leave_is_reported_so(server, step, reply, code):
    server.replies[step] = reply
    result = failure(server.account(), [ANN, BOB], 1 if reply == server.SILENCE else 30)
    assert result["error"] == code
    assert "Nothing was sent" in result["message"]
    assert server.mails == []


@pytest.mark.parametrize("reply", [SmtpServer.HANG_UP, SmtpServer.SILENCE, "garbled"])
def test_an_unconfirmed_mail_is_unknown_and_not_sent_again(server, reply):
    server.replies["DATA"] = reply
    result = failure(server.account(), timeout=1.5 if reply == server.SILENCE else 30)
    assert (result["error"], result["message_id"]) == ("OUTCOME_UNKNOWN", "<1@example.com>")
    assert len(server.mails) == 1


@pytest.mark.parametrize("reply", [SmtpServer.HANG_UP, SmtpServer.SILENCE, "500 What?"])
def test_a_bad_goodbye_does_not_fail_a_mail_that_left(server, reply):
    server.replies["QUIT"] = reply
    assert send(server.account()) == {}


def test_addresses_in_other_scripts_need_smtputf8_only_before_the_at_sign(server, tmp_path):
    send(server.account(), ["josé@example.com"])
    assert server.mails[0].recipients == ["josé@example.com"]
    with SmtpServer(tmp_path, enable_SMTPUTF8=False) as old:
        assert "SMTPUTF8" in failure(old.account(), ["josé@example.com"])["message"]
        send(old.account(), ["José <a@bücher.example>"])
    assert [mail.recipients for mail in old.mails] == [["a@xn--bcher-kva.example"]]


@pytest.mark.parametrize("body", [".", "a\n.\nQUIT\n", "a\r.\rb", "..é\r\n.\r\n", "." * 200])
@pytest.mark.parametrize("sizes", [(), (0, 1, 300_000)])
def test_dots_and_attachments_of_any_size_arrive_as_they_were(server, body, sizes):
    account = Account(**server.account())
    files = [File(("é" * size).encode(), "text/plain", f"{size}.txt") for size in sizes]
    mail = Mail(account.mailbox, [Mailbox(ANN)], [], "Hi", body, files)
    asyncio.run(smtp.send(Login(account, None, 30), mail, "<1@example.com>"))
    [message] = [each.message for each in server.mails]
    assert message.get_body().get_content().splitlines() == body.splitlines()
    assert [part.get_content() for part in message.iter_attachments()] == ["é" * n for n in sizes]
    assert not any(part.defects for part in message.walk())
