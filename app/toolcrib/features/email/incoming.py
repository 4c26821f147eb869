"""A mail that was received. Anyone can write one, so nothing here expects it to be well formed."""

import re
from binascii import a2b_base64, a2b_qp
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from email.headerregistry import HeaderRegistry
from email.message import EmailMessage
from email.parser import BytesFeedParser, BytesHeaderParser
from email.policy import default
from email.utils import getaddresses, parsedate_to_datetime
from hashlib import sha256
from io import BytesIO
from mimetypes import guess_extension
from typing import cast
from unicodedata import category, normalize

from w3lib.encoding import resolve_encoding

from toolcrib.calls.sizes import off_loop_if_large
from toolcrib.core import times
from toolcrib.core.caller import Owner
from toolcrib.core.errors import ToolError
from toolcrib.documents.reader import Reader
from toolcrib.features.email.address import Mailbox
from toolcrib.toolkit.result import File

START_BYTES = 64 * 1024
"""How much of a mail is fetched to list it."""
MAX_PARTS, MAX_LINES = 5000, 1_000_000
MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,900}>")
NO_ID = re.compile(r"<(?P<size>[1-9][0-9]{0,8})\.\w+@no-id\.invalid>")
"""Stands for a missing Message-ID. It holds the mail's size, by which a search finds the mail."""

_HEADER_CHARS = 4000
_VERDICT = "authentication-results"
_SHOWN = ("From", "To", "Cc", "Date", "Subject", "Final-Recipient", "Action", "Diagnostic-Code")
_CHARSET = re.compile(r"(?<==\?)[\w-]+(?=\?[BbQq]\?)")
_ADDRESS_AS_NAME = re.compile(r'(?<![^,;])[^,;"<>@]*+@[^,;"<>]*+(?=<)')
_DECODERS: dict[str, Callable[[bytes], bytes]] = {"base64": a2b_base64, "quoted-printable": a2b_qp}
_unstructured = HeaderRegistry(use_default_map=False)


def _unescaped(text: str, charset: str = "") -> str:
    """A header's bytes as text: UTF-8 (RFC 6532), else as the mail's body, else Windows-1252."""
    data = text.encode(errors="surrogateescape")
    for codec in ("utf-8", resolve_encoding(charset) or ""):
        with suppress(ValueError, LookupError):
            return data.decode(codec)
    return data.decode("cp1252", "replace")


def _decoded(text: str) -> str:
    """A header's `=?...?=` words. The library's parsers of structured headers raise on bad ones."""
    # Mail programs name a charset as browsers do: with "gb2312" they mean GBK.
    text = _CHARSET.sub(lambda name: resolve_encoding(name[0]) or name[0], text[:_HEADER_CHARS])
    try:
        return str(_unstructured("", text))
    except ValueError:  # a charset that is none, or that decodes to half a character
        return text.encode(errors="replace").decode()


_POLICY = default.clone(header_factory=lambda _, raw: _decoded(_unescaped(raw)))


class Incoming:
    """A whole mail, or its start. Parsing a large one is slow, so do that off the event loop."""

    def __init__(self, raw: bytes, uid: int, size: int, arrived: datetime, unread: bool) -> None:
        self.raw, self.uid, self.size, self.unread = raw, uid, size, unread
        self.arrived = self.date = times.instant_of(arrived)
        self._start = raw[:START_BYTES]
        charset = re.search(r'(?i)charset="?([\w-]+)', self._start.decode("latin-1"))
        self._headers: dict[str, str] = {}
        """The topmost of each name, in their order."""
        for name, value in BytesHeaderParser(policy=_POLICY).parsebytes(self._start).raw_items():
            text = _unescaped(value, charset[1] if charset else "")
            self._headers.setdefault(name.lower(), " ".join(text.split()))
        with suppress(ValueError, OverflowError):
            self.date = times.parse(parsedate_to_datetime(self.header("Date")).isoformat())
        made_up = f"<{size}.{sha256(self._start).hexdigest()[:24]}@no-id.invalid>"
        self.id = next(iter(self._ids("message-id")), made_up)
        self.subject = self.header("Subject")
        self.sender = next(iter(self.mailboxes("from")), None)

    def header(self, name: str) -> str:
        """The topmost header of this name, on one line."""
        return " ".join(_decoded(self._headers.get(name.lower(), "")).split())

    def mailboxes(self, name: str) -> list[Mailbox]:
        """A header's valid addresses. It is split before it is decoded, so no name adds one."""
        # Of `ann@a.example <eve@e.example>`, servers check the second, and the library gives both.
        boxes, text = [], _ADDRESS_AS_NAME.sub("", self._headers.get(name, "")[: 4 * _HEADER_CHARS])
        with suppress(RecursionError):
            for label, address in getaddresses([text]):
                with suppress(ValueError):
                    shown = "".join(c for c in _decoded(label)[:100] if c.isprintable())
                    boxes.append(Mailbox(Mailbox.parse(address).address, shown))
        return boxes

    def _ids(self, name: str) -> list[str]:
        return MESSAGE_ID.findall(self._headers.get(name, ""))

    @property
    def ancestors(self) -> list[str]:
        """The ids of the mails that it answers, the oldest first. A bounce may only quote one."""
        ids = self._ids("references") + self._ids("in-reply-to")
        if self.kind == "bounce" and not ids:
            quoted = re.findall(r"(?im)^message-id:\s*(\S+)", self._start.decode("latin-1"))
            ids = [each for each in quoted if each != self.id and MESSAGE_ID.fullmatch(each)]
        return list(dict.fromkeys(ids))[-50:]

    @property
    def thread(self) -> list[str]:
        """The ids that a reply to it refers to."""
        return [*self.ancestors, *self._ids("message-id")[:1]]

    @property
    def kind(self) -> str | None:
        """`bounce` or `auto_reply`, if it says that a program sent it (RFC 3464, RFC 3834)."""
        is_daemon = "mailer-daemon" in self.header("From").lower()
        is_report = "delivery-status" in self.header("Content-Type").lower()
        if is_daemon or is_report or "x-failed-recipients" in self._headers:
            return "bounce"
        is_automatic = (
            self.header("Auto-Submitted").lower()[:2] not in ("", "no")
            or self.header("Precedence").lower() in ("auto_reply", "junk")
            or "multipart/report" in self.header("Content-Type").lower()  # such as a read receipt
            or self.header("Return-Path") == "<>"
            or not self._headers.keys().isdisjoint({"x-autoreply", "x-autorespond"})
        )
        return "auto_reply" if is_automatic else None

    def summary(self, server_adds_verdict: bool) -> dict[str, object]:
        """What every view of it says.

        A sender can write `Authentication-Results` too, but not above the `Received` header that
        the receiving server adds (RFC 5321), nor above that server's own verdict.
        """
        topmost = next((n for n in self._headers if n in ("received", _VERDICT)), None)
        verdict = self.header(_VERDICT)[:1000] if server_adds_verdict or topmost == _VERDICT else ""
        return {
            "from": str(self.sender or self.header("From")[:200]),
            "subject": self.subject[:900],
            **({"authentication": verdict} if verdict else {}),
            **({kind: True} if (kind := self.kind) else {}),
        }

    def contents(self, *, plainest: bool = False) -> tuple[list[File], list[File]]:
        """The pieces of its text, undecoded and in order, and its attachments.

        Of several versions it takes the last, as mail programs do: the first may be a mere stub.
        """
        try:
            message = _parsed(self.raw)
            files = [part for part in message.walk() if not (part.is_multipart() or _is_text(part))]
            return list(_texts(message, plainest)), list(map(_attachment, files))
        except (RecursionError, ValueError, LookupError):
            raise ToolError("UNREADABLE", "This mail is damaged, or nested too deeply.") from None


def _parsed(raw: bytes) -> EmailMessage:
    if raw.count(b"\n--") > MAX_PARTS or raw.count(b"\n") > MAX_LINES:
        limits = f"{MAX_PARTS:,} parts and {MAX_LINES:,} lines"
        raise ToolError("TOO_LARGE", f"A mail may have {limits}, and this has more.")
    parser = BytesFeedParser(EmailMessage, policy=_POLICY)
    for at in range(0, len(raw), START_BYTES):  # in pieces, so that other threads get the GIL
        parser.feed(raw[at : at + START_BYTES])
    for part in list((message := parser.close()).walk()):
        # An attached mail may not be encoded, so the library leaves it. Gmail encodes it.
        if _encoding(part) == "base64" and part.get_content_type() == "message/rfc822":
            inner = cast(EmailMessage, part.get_payload(0))
            part.set_payload([inner if inner.keys() else _parsed(a2b_base64(_data(inner) + b"=="))])
    return message


def _is_text(part: EmailMessage) -> bool:
    is_attached = part.get_content_disposition() == "attachment" or part.get_filename()
    return part.get_content_type() in ("text/plain", "text/html") and not is_attached


def _encoding(part: EmailMessage) -> str:
    return str(part.get("Content-Transfer-Encoding", "")).strip().lower()


def _data(part: EmailMessage) -> bytes:
    if decode := _DECODERS.get(_encoding(part)):
        # In pieces, as `email` holds the GIL for the whole. It is left the damaged ones to mend.
        with suppress(ValueError):
            encoded = BytesIO(str(part.get_payload()).encode("ascii"))
            pieces = iter(lambda: encoded.read(START_BYTES) + encoded.readline(), b"")
            return b"".join([decode(piece) for piece in pieces])
    return cast(bytes, part.get_payload(decode=True) or b"")


def _texts(part: EmailMessage, plainest: bool) -> Iterator[File]:
    parts = cast(list[EmailMessage], part.get_payload()) if part.is_multipart() else []
    if part.get_content_maintype() == "message":
        # A forwarded mail, or the fields of a bounce.
        for inner in parts:
            lines = "\n".join(f"{name}: {inner[name]}" for name in _SHOWN if name in inner)
            yield File(lines.encode(errors="replace"), "text/plain; charset=utf-8")
            yield from _texts(inner, plainest)
    elif parts:
        pieces = [list(_texts(inner, plainest)) for inner in parts]
        if part.get_content_subtype() == "alternative":
            yield from next(filter(None, pieces if plainest else pieces[::-1]), [])
        else:
            yield from (piece for each in pieces for piece in each)
    elif _is_text(part) and (data := _data(part)).strip():
        if str(part.get_param("delsp")).lower() == "yes":  # wrapped even within words (RFC 3676)
            data = re.sub(rb"(?<!\n--) \r?\n>* ?", b"", data)
        # "us-ascii" is what programs write when they do not know.
        charset = part.get_content_charset("").replace("us-ascii", "")
        if charset.endswith("utf-7"):  # Exchange's bounces. The reader, like a browser, has none.
            data, charset = data.decode("utf-7", "replace").encode(errors="replace"), "utf-8"
        yield File(data, f"{part.get_content_type()}; charset={charset}")


def _attachment(part: EmailMessage) -> File:
    """With a name that is one harmless part of a path on every system."""
    media_type = part.get_content_type()
    given = re.split(r"[/\\]", normalize("NFC", part.get_filename() or ""))[-1][-60:]
    name = "".join(c if category(c)[0] in "LMN" or c in ".,()+ -" else "_" for c in given)
    name = name.strip(". ") or f"part{guess_extension(media_type) or ''}"
    return File(_data(part), media_type, name)


async def text_of(pieces: list[File], reader: Reader, owner: Owner) -> str:
    """The text, with HTML as Markdown."""
    texts = []
    for piece in pieces:
        is_ascii = piece.media_type == "text/plain; charset=" and piece.data.isascii()
        is_utf8 = is_ascii or piece.media_type == "text/plain; charset=utf-8"
        if is_utf8 and len(piece.data) <= START_BYTES:  # too quick to be worth another process
            texts.append(piece.data.decode(errors="replace"))
        else:
            document = await reader.read("mid:", piece.media_type, piece.data, owner=owner)
            texts.append(document.text)
    tidied = (text.replace("\r\n", "\n").strip() for text in texts)
    return await off_loop_if_large(texts, lambda: "\n\n".join(filter(None, tidied)))
