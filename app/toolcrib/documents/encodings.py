"""Guess the encoding of a user's text file that is not UTF-8."""

import re
from typing import BinaryIO

from frostwork.encoding import autodetect_encoding, codec_name

_SAMPLE_BYTES = 64 * 1024
_MAX_SAMPLES = 256
# A sign that stands alone, as in "£4", would be taken for a letter of some other alphabet.
_LONE_SIGN = re.compile(rb"(?<![@-\xff])[\x80-\xff](?![@-\xff])")
# Where the bytes fit both, the file is far more likely to come from Windows.
_ON_WINDOWS = {"utf-8": "cp1252", "iso8859-2": "cp1250", "iso8859-4": "cp1252", "gbk": "gb18030"}


def guess_encoding(file: BinaryIO) -> str | None:
    """A Python codec, guessed as Firefox does from the first part that is not ASCII.

    None for UTF-8, also with a few stray bytes. It does not look for a byte order mark.
    """
    file.seek(0)
    samples = (file.read(_SAMPLE_BYTES) for _ in range(_MAX_SAMPLES))
    sample = next((each for each in samples if not each.isascii()), b"") + file.readline(1024)
    as_utf8 = sample.decode(errors="replace")
    if 2 * as_utf8.count("\ufffd") <= len(as_utf8) - len(as_utf8.encode("ascii", "ignore")):
        return None
    codec = codec_name(autodetect_encoding(_LONE_SIGN.sub(b" ", sample) + b"\n")) or "cp1252"
    return _ON_WINDOWS.get(codec, codec)
