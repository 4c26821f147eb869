import asyncio

import pytest
from pydantic import ValidationError

from toolcrib.features.email.login import Login
from toolcrib.features.email.settings import Account, EmailSettings

BASE = {"id": "main", "email": "agent@example.com", "smtp_server": "smtp.example.com"}


@pytest.mark.parametrize(
    ("given", "port", "security"),
    [
        ({}, 587, "starttls"),
        ({"smtp_port": 25}, 25, "starttls"),
        ({"smtp_port": "465", "security": ""}, 465, "tls"),
        ({"smtp_port": None, "security": "TLS"}, 465, "tls"),
        ({"smtp_port": 465, "security": "starttls"}, 465, "starttls"),
    ],
)
def test_port_and_security_follow_each_other_unless_written(given, port, security):
    account = Account(**BASE, **given)
    assert (account.smtp_port, account.security) == (port, security)


@pytest.mark.parametrize(
    ("password", "expected"), [("", ""), (None, ""), (1234, "1234"), (" a b ", " a b ")]
)
def test_a_password_is_taken_as_written_and_an_empty_one_means_no_login(password, expected):
    assert asyncio.run(Login(Account(**BASE, password=password), None, 1).secret()) == expected


def test_no_dump_or_error_holds_a_password():
    account = Account(**BASE, password="hunter2")
    assert account.model_dump()["has_password"] is True
    assert "password" not in account.model_dump()
    with pytest.raises(ValidationError) as caught:
        EmailSettings(accounts=[{"password": "hunter2"}])
    assert "hunter2" not in f"{account!r} {account.model_dump_json()} {caught.value}"


@pytest.mark.parametrize(
    ("accounts", "words"),
    [
        ([BASE, BASE], "Two accounts"),
        ([{**BASE, "email": "agent"}], "one address"),
        ([{**BASE, "smtp_server": ""}], "Add smtp_server"),
        ([{**BASE, "readers": ["a"]}], "Add imap_server"),
        ([{**BASE, "smtp_server": "smtp.example.com:587"}], "host alone"),
        ([{**BASE, "smtp_server": "smtps://smtp.example.com:465"}], "host alone"),
    ],
)
def test_a_fault_names_its_fix(accounts, words):
    with pytest.raises(ValidationError, match=words):
        EmailSettings(accounts=accounts)


def test_a_forms_readers_are_a_list_and_imap_is_encrypted_unless_written():
    account = Account(**BASE, imap_server="imap.example.com", readers="a, b", imap_port="")
    assert (account.readers, account.imap_port, account.imap_security) == (["a", "b"], 993, "tls")
