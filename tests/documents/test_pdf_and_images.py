import os
import struct
import zlib
from io import BytesIO

import pytest
from PIL import Image

from tests.documents.samples import picture, saved
from tests.web import pdf
from toolcrib.core.errors import ToolError
from toolcrib.documents import images
from toolcrib.documents.content import Selection
from toolcrib.documents.formats import read


def seen(body, page=0):
    file = read("/dir/a.b", "text/plain", body, Selection(page)).image
    image = Image.open(BytesIO(file.data))
    assert Image.MIME[image.format] == file.media_type
    return file, image


def test_a_filled_form_has_its_labels_values_and_notes():
    annotations = [
        "/Subtype/Widget/FT/Tx/T(f1)/TU(Surname)/V(Roe)",
        "/Subtype/Widget/FT/Tx/T(Unfilled)",
        "/Subtype/Widget/FT/Ch/T(City)/V<FEFF004D00430440>",
        "/Subtype/Widget/FT/Btn/T(Agreed)/V/Yes/AS/Yes/AP<</N<</Yes 3 0 R>>>>",
        "/Subtype/Widget/FT/Btn/T(Newsletter)/V/Off/AS/Off",
        "/Subtype/FreeText/Contents(Paid)",
    ]
    assert read("/a", "", pdf("Your name:", annotations=annotations)).text.split("\n") == [
        "Your name:",
        "[Field] Surname: Roe",
        "[Field] City: MCр",
        "[Field] Agreed: Yes",
        "[Field] Newsletter: not ticked",
        "[Note] Paid",
    ]


def drawn(*pieces, turn="1 0 0 1 0 0"):
    """The lines of a page that has each `(x, y, text)` drawn by itself, in this order."""
    stream = "".join(f"BT /F 12 Tf {x} {y} Td ({text}) Tj ET\n" for x, y, text in pieces)
    return read("/a", "", pdf(f"{turn} cm {stream}".encode())).text.split("\n")


@pytest.mark.parametrize("turn", ["1 0 0 1 0 0", "0 1 -1 0 600 0"], ids=["upright", "sideways"])
def test_a_table_that_is_drawn_by_columns_is_read_by_rows(turn):
    columns = {50: ["Item", "Tea", "Jam"], 150: ["Qty", "2", "7"], 250: ["Price", "4.00", "5.50"]}
    cells = [(x, 500 - 20 * n, text) for x in columns for n, text in enumerate(columns[x])]
    rows = [line.split() for line in drawn(*cells, turn=turn)]
    assert rows == [["Item", "Qty", "Price"], ["Tea", "2", "4.00"], ["Jam", "7", "5.50"]]


def test_an_amount_stands_under_its_heading_beside_a_blank_cell():
    heading, first, second = drawn(
        *[(50, 700, "Item"), (250, 700, "Paid out"), (350, 700, "Paid in")],
        *[(50, 680, "Roe Ltd"), (250, 680, "120.00"), (50, 660, "Poe Ltd"), (350, 660, "75.00")],
    )
    assert first.index("120.00") == heading.index("Paid out")
    assert second.index("75.00") == heading.index("Paid in")


def test_columns_of_prose_are_read_one_after_the_other():
    lines = [f"Line {n} of an article that has two columns" for n in range(8)]
    pieces = [(50 + n // 4 * 270, 700 - n % 4 * 14, line) for n, line in enumerate(lines)]
    assert drawn(*pieces) == lines


def test_raised_and_lowered_digits_do_not_join_their_base():
    small = "/F 8 Tf {} Ts ({}) Tj /F 12 Tf 0 Ts".format
    stream = f"BT /F 12 Tf 50 700 Td (10) Tj {small(5, 6)} ( of H) Tj {small(-3, 2)} (O) Tj ET"
    assert read("/a", "", pdf(stream.encode())).text == "10^6 of H_2O"
    note = f"0 1 -1 0 600 0 cm BT 50 500 Td {small(3, 1)} (2021: 2) Tj {small(5, 12)} ET"
    assert read("/a", "", pdf(note.encode())).text == "1 2021: 2^12"


def test_a_hyphen_at_a_lines_end_stays():
    lines = ["Order AB-", "1234, and re-", "sign it"]
    assert drawn(*((50, 700 - 14 * n, line) for n, line in enumerate(lines))) == lines


def test_a_picture_beside_text_leaves_a_mark():
    stream = b"BT /F 12 Tf 50 700 Td (See) Tj ET 9 0 0 9 0 0 cm BI /W 1/H 1/CS/G/BPC 8 ID a EI"
    assert read("/a", "", pdf(stream)).text == "See\n[Image]"


def test_a_page_of_a_pdf_is_drawn_at_a_models_size():
    file, image = seen(pdf("", "Two"), page=2)
    assert (file.name, image.height) == ("a-page-2.png", images.LONG_EDGE)
    assert image.convert("L").getextrema() == (0, 255)
    with pytest.raises(ToolError, match="ends with page 2"):
        seen(pdf("", "Two"), page=3)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP"])
def test_an_image_that_fits_keeps_its_bytes(format):
    assert seen(body := picture(format=format))[0].data == body


@pytest.mark.parametrize(
    ("body", "media_type", "size"),
    [
        (picture((4000, 1000)), "image/png", (1568, 392)),
        (picture((4000, 1000), "JPEG"), "image/jpeg", (1568, 392)),
        (picture(format="GIF"), "image/png", (40, 20)),
        (picture(format="BMP"), "image/png", (40, 20)),
        (picture(format="JPEG", mode="CMYK", colour=(0, 255, 255, 0)), "image/jpeg", (40, 20)),
    ],
    ids=["large", "large photo", "gif", "bmp", "cmyk"],
)
def test_any_other_image_becomes_one_that_every_provider_takes(body, media_type, size):
    file, image = seen(body)
    assert (file.media_type, image.size) == (media_type, size)
    assert image.getpixel((5, 5)) == pytest.approx((255, 0, 0), abs=3)


def test_each_page_of_a_fax_can_be_seen_and_says_how_many_there_are():
    fax = picture(format="TIFF", save_all=True, append_images=[Image.new("RGB", (9, 9))])
    assert seen(fax)[0].name == "a-page-1-of-2.png"
    assert seen(fax, page=2)[1].size == (9, 9)
    with pytest.raises(ToolError, match="ends with page 2"):
        seen(fax, page=3)


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert seen(picture(format="JPEG", exif=exif))[1].size == (20, 40)


def test_sixteen_bits_of_grey_stay_grey():
    assert seen(picture(format="TIFF", mode="I;16", colour=2**15))[1].getpixel((0, 0))[0] == 128


def test_noise_is_brought_under_the_limit_on_bytes():
    noise = Image.frombytes("RGB", (1500, 1500), os.urandom(1500 * 1500 * 3))
    assert len(seen(saved(noise, "BMP"))[0].data) < images.MAX_BYTES


def claiming(side):
    """A PNG of a few bytes whose header says that it has this many pixels a side."""
    png = picture()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


LOCK = f"/Encrypt<</Filter/Standard/V 1/R 2/P -1/O({'o' * 32})/U({'u' * 32})>>/ID[(a)(a)]"


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (claiming(60_000), "60,000 by 60,000 pixels"),
        (picture((900, 900))[:500], "damaged or cut off"),
        (pdf("One", trailer=LOCK), "locked with a password"),
    ],
    ids=["huge", "cut off", "locked"],
)
def test_what_cannot_be_shown_says_why(body, why):
    with pytest.raises(ToolError, match=why):
        read("/a", "", body)


def test_a_line_through_words_is_marked_unlike_one_under_them_and_a_link_is_given():
    words = "BT /F 12 Tf 50 700 Td (900) Tj 50 0 Td (gypsy) Tj ET"
    lines = "50 703.5 20 0.6 re f 100 698.5 m 131 698.5 l S"
    link = "/Subtype/Link/A<</S/URI/URI(https://a.example/)>>"
    text = read("/a", "", pdf(f"{words} {lines}".encode(), annotations=[link])).text
    assert text.split("\n")[1:] == ["[Struck out] 900", "[Link] https://a.example/"]
