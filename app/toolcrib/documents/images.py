"""Make an image fit for a model: upright, small enough, and in a format that all providers take."""

from io import BytesIO
from pathlib import PurePosixPath

from PIL import ExifTags, Image, ImageOps

from toolcrib.core.errors import ToolError
from toolcrib.toolkit.result import File

LONG_EDGE = 1568
# As base64 that is 5 MB, the most that Anthropic takes.
MAX_BYTES = 3_750_000
MAX_PIXELS = 100_000_000

# Pillow knows many more, and hands some of them to other programs.
_READ = ["PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP", "AVIF"]
_PASSED_ON = ("PNG", "JPEG", "WEBP")
_PHOTOS = ("JPEG", "MPO", "AVIF")

Image.MAX_IMAGE_PIXELS = None  # `read` has its own limit, with a message that gives the size.


def read(body: bytes, name: str, page: int = 1) -> File:
    """An image that needs no change keeps its bytes. One of several frames says so in its name."""
    try:
        image = Image.open(BytesIO(body), formats=_READ)
        if page > (pages := getattr(image, "n_frames", 1)):
            raise ToolError("INVALID_ARGUMENTS", f"page: this image ends with page {pages}.")
        image.seek(page - 1)
        width, height = image.size
        image.draft(None, (LONG_EDGE, LONG_EDGE))  # A JPEG can be decoded at a smaller scale.
        if image.width * image.height > MAX_PIXELS:
            size = f"{width:,} by {height:,} pixels"
            raise ToolError("TOO_LARGE", f"The image is {size}. The limit is {MAX_PIXELS:,}.")
        image.load()
        is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    except (OSError, EOFError, SyntaxError, ValueError):
        raise ToolError("UNREADABLE", "This image is damaged or cut off.") from None
    fits = max(width, height) <= LONG_EDGE and len(body) <= MAX_BYTES
    is_plain = image.mode != "CMYK" and pages == 1
    if fits and is_upright and is_plain and image.format in _PASSED_ON:
        return File(body, Image.MIME[image.format], name)
    ImageOps.exif_transpose(image, in_place=True)
    stem = PurePosixPath(name).stem + (f"-page-{page}-of-{pages}" if pages > 1 else "")
    return encode(image, stem, is_photo=image.format in _PHOTOS)


def encode(image: Image.Image, stem: str, *, is_photo: bool = False) -> File:
    """Scaled down, as a PNG. A photo, or what is too large as a PNG, becomes a JPEG."""
    if image.mode.startswith("I"):  # 16 bits of grey, which `convert` would clip to white
        image = image.point(lambda value: value / 256)
    if image.mode not in ("RGB", "RGBA", "L"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((LONG_EDGE, LONG_EDGE))
    if not is_photo and len(data := _saved(image, "PNG", compress_level=3)) <= MAX_BYTES:
        return File(data, "image/png", f"{stem}.png")
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image if image.mode == "RGBA" else None)
    return File(_saved(flat, "JPEG", quality=85), "image/jpeg", f"{stem}.jpg")


def _saved(image: Image.Image, format: str, **options: int) -> bytes:
    image.save(buffer := BytesIO(), format, **options)
    return buffer.getvalue()
