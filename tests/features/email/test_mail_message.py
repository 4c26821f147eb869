import email
import email.policy
from email.header import decode_header, make_header

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from toolcrib.features.email.address import Mailbox, one_line
from toolcrib.features.email.smtp import Mail

ANN = Mailbox("a@example.com")
HEADERS = ["From", "To", "Subject", "Date", "Message-ID"]
HEADERS += ["Content-Type", "Content-Transfer-Encoding", "MIME-Version"]
PIECES = [*'a ,"\\<>@:;()é東\t', "=?utf-8?q?x=0D=0ABcc:_b@c.example?=", "long" * 12]
awkward = st.lists(st.sampled_from(PIECES) | st.characters(), max_size=9).map("".join)


@pytest.mark.parametrize(
    ("text", "name", "address"),
    [
        (" a@example.com\n", "", "a@example.com"),
        ("<A.b+tag@Example.COM>", "", "A.b+tag@example.com"),
        ("o'neil@corp.local", "", "o'neil@corp.local"),
        ("root@localhost", "", "root@localhost"),
        ("José <a@example.com>", "José", "a@example.com"),
        ('"Roe, Ann" <a@example.com>', "Roe, Ann", "a@example.com"),
        ("Doe, J. <a@example.com>", "Doe, J.", "a@example.com"),
        (r'"A \"B\" <b@c.example>" <a@example.com>', 'A "B" <b@c.example>', "a@example.com"),
        ("सीता@faß.example", "", "सीता@xn--fa-hia.example"),
    ],
)
def test_addresses_are_read_as_people_write_them(text, name, address):
    box = Mailbox.parse(text)
    assert box == Mailbox(address, name) == Mailbox.parse(str(box))


@pytest.mark.parametrize(
    "text",
    [
        *["", "a", "a@", "@example.com", "a@b@example.com", "a b@example.com", "a..b@example.com"],
        *["a@example..com", "a@[127.0.0.1]", "Ann <a@example.com", "a" * 600 + "@example.com"],
        "a@example.com, b@example.com",
        "a@example.com, Bob <b@example.com>",
        "Ann <a@example.com>, Bob <b@example.com>",
        "a@example.com\r\nRCPT TO:<b@example.com>",
        "Ann\u2028Bcc: b <a@example.com>",
        "a\u200b@example.com",
        '"a@other.example"@example.com',
        "a%other.example@example.com",
        "other.example!a@example.com",
        "=?utf-8?q?b?=@example.com",
    ],
)
def test_what_is_not_plainly_one_address_is_refused(text):
    with pytest.raises(ValueError, match=r"one address|one line|at most"):
        Mailbox.parse(text)


@pytest.mark.parametrize(
    ("pattern", "address", "expected"),
    [
        ("*@Example.com", "Ann@EXAMPLE.com", True),
        ("*@example.com", "a@example.com.other.example", False),
        ("*@example.com", "a@notexample.com", False),
        ("*@example.com", "a@sub.example.com", False),
        ("*@example.com", '"a@example.com" <a@other.example>', False),
        ("*@*.bücher.example", "a@shop.bücher.example", True),
        ("*", "a@example.com", True),
    ],
)
def test_a_pattern_covers_the_whole_address(pattern, address, expected):
    assert Mailbox.parse(address).matches(pattern) is expected


@settings(derandomize=True, deadline=None, max_examples=200)
@given(awkward, awkward)
def test_any_text_is_refused_or_is_an_address_that_reads_back_the_same(before, after):
    for text in (f"{before}a@example.com{after}", f"{before}<a@example.com>{after}"):
        try:
            box = Mailbox.parse(text)
        except ValueError:
            continue
        assert box.address.count("@") == 1 and box.address.isprintable()
        assert box == Mailbox.parse(str(box))


def header_text(text):
    try:
        return one_line(text)
    except ValueError:
        assume(False)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(awkward, awkward)
@example("=?utf-8?q?x=0D=0ABcc:_b@c.example?=", "=?utf-8?q?x=0D=0ABcc:_b@c.example?=")
@example("x" * 900, "Roe, Ann " * 20)
def test_a_subject_or_name_arrives_as_written_and_makes_no_header(subject, name):
    subject, to = header_text(subject), Mailbox("b@example.com", header_text(name))
    raw = b"".join(Mail(ANN, [to, ANN], [], subject, "Hello").chunks("<1@example.com>"))
    message = email.message_from_bytes(raw, policy=email.policy.default)
    assert raw.isascii()
    assert max(map(len, raw.splitlines())) <= 998
    assert message.keys() == HEADERS
    assert message["Subject"].strip() == subject
    assert [box.addr_spec for box in message["To"].addresses] == [to.address, ANN.address]


@pytest.mark.parametrize("name", ["José", "Roe, Ann", "Røe, Ann", "東京" * 30, '=?"\\'])
def test_a_name_arrives_as_written(name):
    raw = b"".join(Mail(ANN, [Mailbox("b@example.com", name)], [], "", "").chunks("<1@a.example>"))
    written = str(make_header(decode_header(email.message_from_bytes(raw)["To"])))
    assert written in (f"{name} <b@example.com>", f'"{name}" <b@example.com>')
