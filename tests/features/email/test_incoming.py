import asyncio
from base64 import b64encode
from datetime import UTC, datetime
from email.message import EmailMessage

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolcrib import ToolError
from toolcrib.core.caller import Owner
from toolcrib.documents.reader import Reader
from toolcrib.features.email.address import Mailbox
from toolcrib.features.email.incoming import Incoming, text_of
from toolcrib.features.email.quotes import split_history

ASKED = "Which size?\nWhich colour?"
QUOTE = "> Which size?\n> Which colour?"
WROTE = "On Sat, Jan 2, 2027 at 10:30 AM Shop <shop@example.com> wrote:"
OUTLOOK = "From: Shop <shop@example.com>\nSent: 2 January 2027 10:30\nTo: Ann\nSubject: Order 7\n"


def incoming(raw):
    raw = raw.as_bytes() if isinstance(raw, EmailMessage) else raw
    return Incoming(raw, 1, len(raw), datetime(2027, 1, 2, tzinfo=UTC), True)


def without_history(*args):
    return split_history(*args)[0]


@pytest.fixture(scope="module")
def text():
    with asyncio.Runner() as runner:
        reader = Reader()
        yield lambda raw: runner.run(text_of(incoming(raw).contents()[0], reader, Owner("a")))
        reader.close()


@pytest.mark.parametrize("subtype", ["plain", "html"])
@pytest.mark.parametrize(
    ("label", "codec", "words"),
    [
        ("utf-8", "utf-8", "Grüße 東京"),
        ("iso-8859-1", "cp1252", "“Grüße” €5"),
        ("koi8-r", "koi8-r", "Привет, мир"),
        ("ISO-2022-JP", "iso-2022-jp", "東京です、a 東京 b 東京 c"),
        ("gb2312", "gbk", "你好镕"),
        ("ks_c_5601-1987", "cp949", "안녕하세요"),
        ("us-ascii", "utf-8", "Grüße"),
        ("unknown-8bit", "cp1252", "Viele Grüße aus Köln"),
    ],
)
def test_any_charset_reads_rightly(text, subtype, label, codec, words):
    body = f"<p>{words}</p>" if subtype == "html" else words
    head = f'Content-Type: text/{subtype};\r\n charset="{label}"\r\n\r\n'
    assert text(head.encode() + body.encode(codec)) == words


def test_headers_are_unfolded_and_decoded_and_a_name_adds_no_address():
    mail = incoming(
        b"Subject: =?iso-8859-1?q?Gr=FC=DFe?=\r\n =?utf-8?b?IOadseS6rA==?= \xc3\xa9\r\n"
        b"From: =?utf-8?q?Roe=2C_Ann_=3Cboss=40example=2Ecom=3E=0A?= <ann@Example.com>\r\n"
        b'Cc: team: "Doe, J" <j@example.com>,\r\n Jos\xc3\xa9 <jose@example.com>;\r\n'
        b"Date: Fri, 1 Jan 2027 23:00:00 -0100\r\n\r\n"
    )
    assert mail.subject == "Grüße 東京 é"
    assert mail.sender == Mailbox("ann@example.com", "Roe, Ann <boss@example.com>")
    assert [box.name for box in mail.mailboxes("cc")] == ["Doe, J", "José"]
    assert mail.date == mail.arrived


@pytest.mark.parametrize(
    ("label", "codec", "words"),
    [
        ("iso-8859-8-i", "iso-8859-8", "שלום"),
        ("gb2312", "gbk", "镕"),
        ("iso-8859-1", "cp1252", "€5"),
        ("windows-874", "cp874", "ก"),
    ],
)
def test_a_headers_charset_means_what_mail_programs_mean(label, codec, words):
    encoded = b64encode(words.encode(codec)).decode()
    assert incoming(f"Subject: =?{label}?B?{encoded}?=\n\n".encode()).subject == words


def test_the_text_is_the_version_that_people_see(text):
    mail = EmailMessage()
    mail.set_content("Please view this mail as HTML.")
    mail.add_alternative("<p>You owe <s>90</s> 70.<img alt='<Pay>'></p>", subtype="html")
    assert text(mail) == "You owe ~~90~~ 70.[Image: <Pay>]"


def test_wrapped_words_are_joined_and_an_encoded_mail_is_decoded(text):
    inner = (
        b"Content-Type: text/plain; format=flowed; delsp=yes\r\n\r\na sen \r\ntence\r\n-- \r\nAnn"
    )
    head = b"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n"
    assert text(head + b64encode(inner)) == text(head + inner) == "a sentence\n-- \nAnn"


@pytest.mark.parametrize("body", [b"\n" * 1_000_001, b"\n--a" * 5001], ids=["lines", "parts"])
def test_too_many_lines_or_parts_are_refused(body):
    with pytest.raises(ToolError, match="may have"):
        incoming(b"Subject: x\n" + body).contents()


@pytest.mark.parametrize("body", ["SGVs\r\nbG8=", "SGV\r\nsbG8=", "SGVsbG8", "SGVs\r\nbG8\r\n="])
def test_base64_is_decoded_however_it_is_wrapped_or_padded(text, body):
    assert text(f"Content-Transfer-Encoding: base64\r\n\r\n{body}".encode()) == "Hello"


@pytest.mark.parametrize("encoding", ["base64", "quoted-printable"])
def test_a_long_attachment_is_decoded_whole(encoding):
    mail, data = EmailMessage(), bytes(range(256)) * 1000
    mail.add_attachment(data, "image", "png", cte=encoding)
    assert incoming(mail).contents()[1][0].data == data


def test_a_files_name_keeps_its_accents_and_vowels():
    mail = incoming('Content-Type: image/png; name="a\u0308 हिंदी.png"\n\nx'.encode())
    assert mail.contents()[1][0].name == "ä हिंदी.png"


def test_a_forward_keeps_its_text_and_every_file_has_a_harmless_name(text):
    inner = EmailMessage()
    inner["From"], inner["Subject"] = "bob@example.com", "Invoice"
    inner.set_content("Please pay.")
    inner.add_attachment(b"%PDF", "application", "pdf", filename="..\\../../.ssh/fäk:tura.pdf")
    mail = EmailMessage()
    mail.set_content(" ")
    mail.add_alternative("<nav>See</nav><img src='cid:a'><footer>this</footer>", subtype="html")
    mail.get_payload()[1].add_related(b"png", "image", "png", cid="<a>")
    mail.add_attachment(inner)
    mail.add_attachment("a,b", filename="..")
    forwarded = "From: bob@example.com\nSubject: Invoice\n\nPlease pay."
    assert text(mail) == f"See\n\n[Image]\n\nthis\n\n{forwarded}"
    files = [(file.name, file.data) for file in incoming(mail).contents()[1]]
    assert files == [("part.png", b"png"), ("fäk_tura.pdf", b"%PDF"), ("part.txt", b"a,b\n")]


@pytest.mark.parametrize(
    ("header", "kind"),
    [
        ("Auto-Submitted: no", None),
        ("Precedence: bulk", None),
        ("Auto-Submitted: Auto-Replied (vacation)", "auto_reply"),
        ("X-Autoreply: yes", "auto_reply"),
        ("Precedence: junk", "auto_reply"),
        ("Content-Type: multipart/report; report-type=disposition-notification", "auto_reply"),
        ("Return-Path: <>", "auto_reply"),
        ("From: Mail Delivery System <MAILER-DAEMON@example.com>", "bounce"),
        ("From: MAILER-DAEMON", "bounce"),
        ("Content-Type: multipart/report; report-type=delivery-status", "bounce"),
    ],
)
def test_mail_from_a_program_says_so(header, kind):
    assert incoming(f"{header}\n\n".encode()).kind == kind


@pytest.mark.parametrize("answered", [None, ASKED])
@pytest.mark.parametrize(
    "history",
    [
        f"{WROTE}\n\n{QUOTE}\n>\n",
        f"{WROTE.replace(' wrote', chr(10) + 'wrote')}\n{QUOTE}",
        f"{WROTE.replace('<', '<' + chr(10))}\n\n{QUOTE}",
        f"> On 2 Jan 2027, at 10:30, Shop <shop@example.com> wrote:\n>\n{QUOTE}",
        f"Le sam. 2 janv. 2027 à 10:30, Shop <shop@example.com> a\nécrit :\n\n{QUOTE}",
        f"On 1/2/27 10:30, Shop wrote:\n{QUOTE}",
        f"{OUTLOOK.replace(': ', chr(160) + ': ')}\n{ASKED}",
        f"Am 02.01.2027 um 10:30 schrieb Shop:\n{QUOTE}",
        f"-----Original Message-----\n{OUTLOOK}\n{ASKED}",
        f"{'_' * 32}\n{OUTLOOK.replace('From', 'Von').replace('Subject', 'Betreff')}\n{ASKED}",
    ],
)
def test_the_history_under_an_answer_is_left_out(history, answered):
    assert without_history(f"Large.\n\n{history}", "RE: Order 7", True, answered) == "Large."


@pytest.mark.parametrize(
    "html",
    [
        f'<div class="gmail_quote"><div>{WROTE.replace("<", "&lt;")}<br></div>'
        "<blockquote>Which size?<br>Which colour?</blockquote></div>",
        '<blockquote type="cite"><div>On 2 Jan 2027, at 10:30, Shop wrote:</div><br>'
        "<div>Which size?<br>Which colour?</div></blockquote>",
        '<hr><div id="divRplyFwdMsg"><b>From:</b> Shop<br><b>Sent:</b> 2 January 2027 10:30<br>'
        "<b>To:</b> Ann<br><b>Subject:</b> Order 7<div>&nbsp;</div></div><div>Which size?</div>",
    ],
)
def test_so_is_the_history_in_html(text, html):
    whole = text(f"Content-Type: text/html\n\n<div>Large.</div><br>{html}".encode())
    assert "Which size?" in whole
    assert without_history(whole, "Re: Order 7", True, ASKED) == "Large."


@pytest.mark.parametrize(
    ("subject", "whole", "answered"),
    [
        ("Re: Order 7", f"{WROTE}\n> Which size?\nLarge.\n> Which colour?\nRed.", None),
        ("Re: Order 7", f"{WROTE}\n{QUOTE}\n\nLarge and red.", None),
        ("Re: Order 7", f"Hello\n\n{WROTE}\n> Which size? Large.\n> Which colour?", ASKED),
        ("Re: Order 7", f"Hello\n\n{OUTLOOK}\nWhich size?\nLarge.\nWhich colour?", ASKED),
        ("Re: Order 7", f"Answers below.\n\n{OUTLOOK}\nWhich size? Large.", None),
        ("Re: Order 7", f"{OUTLOOK}\nWhich size? Large.", None),
        ("Re: Order 7", "Here:\nOrder: 7\nWhen: 2 Jan 2027 10:30\nTown: Oslo\nThanks", None),
        ("Re: Order 7", f"Hello\n\n{OUTLOOK}\nRed or blue? Red", "Red or blue?"),
        ("Re: Order 7", f"{WROTE}\n> Which size?\nLarge.\n> Which colour? Red.", None),
        ("Re: Order 7", f"Ticked.\n\n{WROTE}\n{QUOTE} ✅", ASKED),
        ("Re: Order 7", f"Thanks\n\n{WROTE}\n> ~~Red~~ or blue?", "Red or blue?"),
        ("Re: Order 7", "It fails with this:\n\n> TypeError: x is null", None),
        (
            "Re: Order 7",
            f"The carrier says:\n\n{OUTLOOK.replace('7' + chr(10), '7 lost')}\nNo.",
            None,
        ),
        ("[EXT] FW: Order 7", f"Look.\n\n{OUTLOOK}\n{ASKED}", None),
        ("Fwd: Order 7", f"Look.\n\nBegin forwarded message:\n{QUOTE}", None),
    ],
)
def test_no_answer_and_no_forward_is_lost(subject, whole, answered):
    assert without_history(whole, subject, True, answered) == whole


@pytest.mark.parametrize("quoted", ["Which size? Large.\nWhich colour?", f"{ASKED}\n\nLarge."])
@pytest.mark.parametrize("filler", ["", "Old words.\n" * 1000])
def test_an_outlook_quote_that_cannot_be_compared_is_still_shown(quoted, filler):
    whole = f"Hello\n\n{OUTLOOK}\n{filler}{quoted}"
    text, unchecked = split_history(whole, "Re: Order 7", True, None)
    assert text + unchecked == (whole if filler else whole.replace("\n\n", "", 1))
    assert split_history(f"Large.\n\n{WROTE}\n{QUOTE}", "Re: x", True, None) == ("Large.", "")


@pytest.mark.parametrize(
    ("label", "codec", "words"),
    [("", "cp1252", "Grüße €5"), ("utf-8", "latin-1", "Köln"), ("koi8-r", "koi8-r", "Привет")],
)
def test_a_raw_header_that_is_not_utf8_is_read_as_the_body_is(label, codec, words):
    head = f"Subject: {words}\nFrom: {words} <a@example.com>\n"
    mail = incoming(f"{head}Content-Type: text/plain; charset={label}\n\n".encode(codec))
    assert (mail.subject, mail.sender) == (words, Mailbox("a@example.com", words))


@pytest.mark.parametrize(
    ("above", "server_adds_verdict", "verdict"),
    [
        ("Received: by mx", False, None),
        ("Authentication-Results: mx; dmarc=fail\nReceived: by mx", False, "mx; dmarc=fail"),
        ("Received: by mx\nAuthentication-Results: mx; dmarc=fail", False, None),
        ("Received: by mx\nAuthentication-Results: mx; dmarc=fail", True, "mx; dmarc=fail"),
    ],
)
def test_a_verdict_that_the_sender_could_have_written_is_not_shown(
    above, server_adds_verdict, verdict
):
    mail = incoming(f"{above}\nAuthentication-Results: mx; dmarc=pass\nReceived: by x\n\n".encode())
    assert mail.summary(server_adds_verdict).get("authentication") == verdict


def test_a_quote_that_was_cut_down_is_still_shown():
    quote = f"{WROTE}\n> 2. Tuesday"
    found = split_history(f"This.\n\n{quote}", "Re: x", True, "When?\n1. Monday\n2. Tuesday")
    assert found == ("This.", quote)


@pytest.mark.parametrize("name", ["ann@a.example", "ann@a.example via Shop", '"ann@a.example"'])
def test_an_address_in_a_name_is_not_the_sender_or_a_recipient(name):
    mail = incoming(f"From: {name} <eve@e.example>\nTo: b@b.example, {name} <c@c.example>".encode())
    assert mail.sender.address == "eve@e.example"
    assert [box.address for box in mail.mailboxes("to")] == ["b@b.example", "c@c.example"]


def test_a_bounce_in_utf7_reads_rightly(text):
    assert text(b"Content-Type: text/plain; charset=unicode-1-1-utf-7\n\nGr+APwA3w-e") == "Grüße"


def test_a_signature_and_the_quotes_between_answers_stay():
    answers = "> Which size?\nLarge."
    whole = f"{answers}\n\n> Which colour?\n\n-- \nAnn"
    assert without_history(whole, "Re: x", True, ASKED) == f"{answers}\n\n-- \nAnn"


NAMES = ["From", "Cc", "Subject", "Date", "References", "Content-Type", "Content-Disposition"]
PIECES = [
    *("=?utf-8?b?", "=?\0?q?", "=?utf-16?q?=00=D8", "=?unicode_escape?q?\\ud800", "?=", "a@", "é"),
    *('"', "(" * 1500, "<", ">", ":", ";", ",", " ", "\n ", "\udcff", "1 Jan 99999999999 1:1"),
    *("text/plain", "multipart/mixed", "message/rfc822", "boundary=a", "; filename*=x'y'%00"),
]


@given(st.dictionaries(st.sampled_from(NAMES), st.lists(st.sampled_from(PIECES)).map("".join)))
def test_malformed_headers_never_raise_and_stay_text(headers):
    raw = "".join(f"{name}: {value}\n" for name, value in headers.items()) + "\n--a\n\nx\n--a--"
    mail = incoming(raw.encode(errors="surrogateescape"))
    assert all(value.encode() is not None for value in map(str, mail.summary(True).values()))
    try:
        assert all("/" not in file.name for file in mail.contents()[1])
    except ToolError as error:
        assert error.code == "UNREADABLE"
