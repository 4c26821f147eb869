import pytest

from tests.web import pdf
from toolcrib.core.errors import ToolError
from toolcrib.documents.content import Content
from toolcrib.documents.formats import read

URL = "https://a.example/"


@pytest.mark.parametrize(
    ("kind", "body", "text"),
    [
        ("text/html", "<meta charset=Shift_JIS><p>東京①".encode("cp932"), "東京①"),
        (
            "text/html",
            '<meta http-equiv="Content-Type" content="text/html; charset=koi8-r">Мир'.encode(
                "koi8-r"
            ),
            "Мир",
        ),
        ("text/html; charset=gb2312", "<meta charset=utf-8><p>東京".encode("gbk"), "東京"),
        ("text/html; charset=ISO-8859-1", "<p>“5 €”".encode("cp1252"), "“5 €”"),
        ("text/html; charset=latin-1", "<p>café".encode("utf-8-sig"), "café"),
        ("text/html; charset=nonsense", "<p>café".encode(), "café"),
        ("text/html; charset=hex", "<p>café".encode(), "café"),
        ("text/plain", "café".encode("utf-16"), "café"),
        ("text/plain; charset=utf-8", b"a\xffb", "a\ufffdb"),
        ("text/plain", "Un café, une crème brûlée".encode("cp1252"), "Un café, une crème brûlée"),
    ],
)
def test_encodings_are_read_as_a_browser_would(kind, body, text):
    assert read(URL, kind, body).text == text


def test_an_encoding_is_named_only_where_it_was_guessed():
    body = "Товар;Цена".encode("cp1251")
    assert read(URL, "text/csv", body) == Content("Товар;Цена", "", URL, guessed_encoding="cp1251")
    assert read(URL, "text/csv; charset=windows-1251", body) == Content("Товар;Цена", "", URL)


@pytest.mark.parametrize("kind", ["application/pdf", "text/plain", "text/html", ""])
def test_a_pdf_is_read_whatever_its_label(kind):
    text = "[Page 1]\nOne\n\n[Page 2]\nTwo"
    assert read(URL, kind, pdf("One", "Two")) == Content(text, "A report", URL, blank_pages=[])


@pytest.mark.parametrize("kind", ["", "application/octet-stream", "application/pdf"])
def test_html_is_read_under_a_wrong_label(kind):
    assert read(URL, kind, b"<!DOCTYPE html><title> A\n b</title><p>c") == Content(
        "c", "A b", URL, is_html=True
    )


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("application/json", '{"a": "<b>é</b>",\n "n": 1.10}'),
        ("text/plain", "if a < b:\n    <tag>\n"),
        ("text/markdown", "<!-- badge -->\n# A\n\n    code\n"),
        ("application/xml", "<feed><title>a</title></feed>"),
    ],
)
def test_text_stays_as_it_is(kind, text):
    assert read(URL, kind, text.encode()) == Content(text, "", URL)


@pytest.mark.parametrize(
    ("kind", "body", "why"),
    [
        ("image/png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1", "image is damaged"),
        ("font/woff2", b"wOF2\0\1\0\0\0\0", "binary data .labelled font/woff2"),
        ("text/html", b"PK\3\4\x14\0\0\0\x08\0", "damaged or cut off"),
        ("application/pdf", pdf("One")[:40], "damaged"),
    ],
)
def test_what_is_not_text_is_a_clear_error(kind, body, why):
    with pytest.raises(ToolError, match=why):
        read(URL, kind, body)


def test_a_page_whose_only_script_is_a_handler_needs_its_scripts():
    assert read(URL, "text/html", b"<body onload='show()'>").needs_scripts
