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
from toolcrib.documents.formats import read


def seen(body, page=None):
    file = read("/dir/a.b", "text/plain", body, page).image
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
