from io import BytesIO

import pytest

from toolcrib.documents.kinds import guess_encoding


@pytest.mark.parametrize("start", ["", "a,b\n" * 50_000], ids=["", "late"])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("gbk", "商品,价格\n苹果,12\n香蕉,8\n"),
        ("cp932", "商品,価格\nりんご,12\n①みかん,8\n"),
        ("cp949", "상품,가격\n사과,12\n"),
        ("cp1251", "Товар;Цена\nЧай;12\nХлеб;8\n"),
        ("cp1250", "Towar;Cena\nMąka;12 zł\nŻółty ser;8 zł\n"),
        ("cp1252", "Item,Price\nTea,£4.00\nJam,5 €\n"),
        ("cp1252", "café"),
    ],
)
def test_text_in_an_older_encoding_is_read_rightly(encoding, text, start):
    data = (start + text).encode(encoding)
    assert data.decode(guess_encoding(BytesIO(data))) == start + text


@pytest.mark.parametrize("data", [b"", b"abc", "東".encode() * 99_999, "é ü".encode()], ids=len)
def test_utf8_is_no_guess(data):
    assert guess_encoding(BytesIO(data)) is None


@pytest.mark.parametrize("line", ["Größe für Müller\n", "Товар;Цена\n", "東京へ行きます\n"])
def test_a_stray_byte_further_on_leaves_utf8_as_it_is(line):
    assert guess_encoding(BytesIO(line.encode() * 100 + b"it\x92s\n")) is None
