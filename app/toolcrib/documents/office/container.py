"""Find which Office format a ZIP or OLE file holds, and hand it to that format's reader."""

from io import BytesIO
from zipfile import ZipFile

import anydoc

from toolcrib.core.errors import ToolError
from toolcrib.documents.content import Selection
from toolcrib.documents.office import binary, blocks, ods, sheets, slides, word, xlsx
from toolcrib.documents.office.package import Package

MAX_UNPACKED_BYTES = 250 * 1024 * 1024

_LOCKED = "This file is locked with a password. Ask for a copy without one."
_XML_ERR_NO_MEMORY = 2  # libxml2 reports it as a fault of syntax.


def read(body: bytes, selection: Selection) -> str:
    try:
        return _read(body, selection)
    except (ToolError, MemoryError):
        raise
    except Exception as error:  # Each library fails on a broken file in many ways of its own.
        if isinstance(error, anydoc.EncryptedError) or str(error) == "Workbook is encrypted":
            raise ToolError("UNREADABLE", _LOCKED) from None
        is_limit = isinstance(error, anydoc.ResourceLimitError)
        if is_limit or getattr(error, "code", None) == _XML_ERR_NO_MEMORY:
            raise MemoryError from None
        message = f"This file is damaged or cut off ({str(error)[:200]}). Get a whole copy."
        raise ToolError("UNREADABLE", message) from None


def _read(body: bytes, selection: Selection) -> str:
    package = Package(_checked(ZipFile(BytesIO(body)))) if body.startswith(b"PK") else None
    if not package and "EncryptedPackage\0".encode("utf-16-le") in body:
        raise ToolError("UNREADABLE", _LOCKED)
    match anydoc.format_from_bytes(body):
        case "xlsx" if package and package.main.endswith(".xml"):
            return sheets.write(xlsx.read(package, selection), selection)
        case "xlsx":  # anydoc's name for XLS and XLSB too
            book = binary.read_xlsb(package) if package else binary.read_xls(body)
            return sheets.write(book, selection)
        case "ods" if package:
            return sheets.write(ods.read(package), selection)
        case "docx" if package:
            selection.check()
            return blocks.read(word.prepared(package), "docx")
        case "pptx" if package:
            selection.check()
            is_empty = package.xml(package.main).find("*/{*}sldId") is None
            return "" if is_empty else blocks.read(slides.prepared(package), "pptx")
    what = "a ZIP archive" if package else "a file of Office 2003, or an Outlook message"
    readable = "PDF, DOCX, XLSX, XLSB, XLS, ODS, PPTX and images"
    raise ToolError("UNREADABLE", f"This is {what}, which cannot be read. Only {readable} can.")


def _checked(archive: ZipFile) -> ZipFile:
    if (size := sum(member.file_size for member in archive.infolist())) > MAX_UNPACKED_BYTES:
        limit = f"The limit is {MAX_UNPACKED_BYTES >> 20} MB."
        raise ToolError("TOO_LARGE", f"This file unpacks to {size >> 20:,} MB. {limit}")
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise ToolError("UNREADABLE", _LOCKED)
    return archive
