"""Find which Office format a ZIP or OLE file holds, and hand it to that format's reader."""

import re
from io import BytesIO
from zipfile import ZipFile

from toolcrib.core.errors import ToolError

MAX_UNPACKED_BYTES = 250 * 1024 * 1024

LOCKED = "This file is locked with a password. Ask for a copy without one."
_XML_ERR_NO_MEMORY = 2
_TYPES = "[Content_Types].xml"
_MAIN_TYPE = re.compile(rb"application/vnd[\w.-]{1,100}\.main\b")
_OTHER = "This is {}, which cannot be read. Only PDF, DOCX, XLSX, XLS, ODS, PPTX and images can."


def read(body: bytes) -> str:
    try:
        return _read_zip(body) if body.startswith(b"PK") else _read_ole(body)
    except (ToolError, MemoryError):
        raise
    except Exception as error:  # Each library fails on a broken file in many ways of its own.
        if _is_out_of_memory(error):
            raise MemoryError from None
        cause = f"{type(error).__name__}: {error}"[:200]
        message = f"This file is damaged or cut off ({cause}). Get a whole copy."
        raise ToolError("UNREADABLE", message) from None


def _is_out_of_memory(error: Exception) -> bool:
    """libxml2 reports that as a fault of syntax, and calamine refuses too many cells at once."""
    return getattr(error, "code", None) == _XML_ERR_NO_MEMORY or "Cell limit" in str(error)


def _read_zip(body: bytes) -> str:
    archive = ZipFile(BytesIO(body))
    members = archive.infolist()
    if (size := sum(member.file_size for member in members)) > MAX_UNPACKED_BYTES:
        limit = f"The limit is {MAX_UNPACKED_BYTES >> 20} MB."
        raise ToolError("TOO_LARGE", f"This file unpacks to {size >> 20:,} MB. {limit}")
    if any(member.flag_bits & 1 for member in members):
        raise ToolError("UNREADABLE", LOCKED)
    types = archive.read(_TYPES) if _TYPES in archive.namelist() else b""
    main = b"".join(_MAIN_TYPE.findall(types))
    if b"word" in main:
        from toolcrib.documents.office import word

        return word.read(archive)
    if b"presentation" in main:
        from toolcrib.documents.office import slides

        return slides.read(body)
    if b"sheet" in main or b"opendocument.spreadsheet" in body[:100]:
        from toolcrib.documents.office import sheets

        return sheets.read(body, archive)
    raise ToolError("UNREADABLE", _OTHER.format("a ZIP archive"))


def _read_ole(body: bytes) -> str:
    def has_stream(name: str) -> bool:
        return f"{name}\0".encode("utf-16-le") in body

    if has_stream("EncryptedPackage"):
        raise ToolError("UNREADABLE", LOCKED)
    if has_stream("WordDocument") or has_stream("PowerPoint Document"):
        raise ToolError("UNREADABLE", _OTHER.format("a .doc or .ppt file of Office 2003"))
    if has_stream("__properties_version1.0"):
        raise ToolError("UNREADABLE", _OTHER.format("an Outlook message"))
    from toolcrib.documents.office import sheets

    return sheets.read(body)
