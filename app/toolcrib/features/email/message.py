"""A mail to send, as its approver sees it and as its bytes on the wire."""

import base64
import codecs
import hashlib
import secrets
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from email.header import Header
from email.message import EmailMessage
from email.policy import SMTPUTF8
from email.utils import encode_rfc2231, formatdate, quote
from pathlib import PurePath
from typing import Any, BinaryIO, Protocol

from toolcrib.core.errors import ToolError
from toolcrib.documents.kinds import media_type_of
from toolcrib.features.email.address import Mailbox, lower
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.result import File

MAX_FILES = 20
MAX_BYTES = 20 * 1024 * 1024
# We encode headers ourselves, and `email` leaves them alone. Given plain text it would decode any
# `=?utf-8?q?=0A?=` in it to a line break, and it can lose the quotes of a name that it folds.
_POLICY = SMTPUTF8.clone(refold_source="none", cte_type="7bit")
# A line of base64 holds 57 bytes.
_CHUNK_BYTES = 57 * 2048


class Files(Protocol):
    """The caller's files, under the path policy. All methods block."""

    def open(self, ctx: Context, path: str) -> BinaryIO: ...

    def store(self, ctx: Context, path: str, spool: BinaryIO) -> None: ...

    def for_rules(self, ctx: Context, path: str) -> str: ...


@dataclass(frozen=True)
class Mail:
    sender: Mailbox
    to: list[Mailbox]
    cc: list[Mailbox]
    subject: str
    body: str
    attachments: Sequence[File] = ()
    references: Sequence[str] = ()
    """The ids of the mails that it answers, the oldest first."""

    @property
    def recipients(self) -> list[str]:
        """Each address once."""
        return list({lower(box.address): box.address for box in self.to + self.cc}.values())

    def shown(self) -> dict[str, Any]:
        files = [
            {
                "name": file.name,
                "media_type": file.media_type,
                "bytes": len(file.data),
                "sha256": hashlib.sha256(file.data).hexdigest(),
            }
            for file in self.attachments
        ]
        to, cc = ([str(box) for box in boxes] for boxes in (self.to, self.cc))
        head = {"from": str(self.sender), "to": to, "cc": cc, "subject": self.subject}
        return {**head, "body": self.body, "attachments": files}

    def chunks(self, message_id: str) -> Iterator[bytes]:
        """The MIME message, in chunks of whole lines.

        Attachments are encoded here, since `email` holds the GIL while it splits a whole file.
        """
        message = EmailMessage(_POLICY)
        for name, boxes in (("From", [self.sender]), ("To", self.to), ("Cc", self.cc)):
            if boxes:
                message.set_raw(name, ",\n ".join(map(_mailbox, boxes)))
        message.set_raw("Subject", _text(self.subject))
        message.set_raw("Date", formatdate(localtime=True))
        message.set_raw("Message-ID", message_id)
        if self.references:
            message.set_raw("In-Reply-To", self.references[-1])
            message.set_raw("References", "\n ".join(self.references))
        # `email` takes NUL for plain ASCII, and servers refuse it.
        message.set_content(self.body, cte="quoted-printable" if "\0" in self.body else None)
        if not self.attachments:
            yield message.as_bytes()
            return
        boundary = secrets.token_hex(16)
        delimiter, closing = f"--{boundary}\r\n".encode(), f"--{boundary}--\r\n".encode()
        message.make_mixed(boundary)
        yield message.as_bytes().removesuffix(closing)
        for file in self.attachments:
            yield delimiter + _attachment_headers(file)
            yield from map(base64.encodebytes, _split(file.data))
            yield b"\r\n"
        yield closing


def read_attachments(files: Files, ctx: Context, paths: Sequence[str]) -> list[File]:
    attached, room = [], MAX_BYTES
    for path in paths:
        with files.open(ctx, path) as file:
            data = file.read(room + 1)
        if (room := room - len(data)) < 0:
            limit = f"Attachments may have {MAX_BYTES >> 20} MB in all"
            raise ToolError("TOO_LARGE", f"{limit}, and {path} passes that. Nothing was sent.")
        # Mail programs decode `=?...?=` and obey direction marks, and would show another name.
        name = "".join(c if c.isprintable() else "_" for c in PurePath(path).name).replace(
            "=?", "=_"
        )
        attached.append(File(data, media_type_of(name), name))
    return attached


def _attachment_headers(file: File) -> bytes:
    # These may not be encoded, and mail would change their line ends.
    is_container = file.media_type.startswith(("message/", "multipart/"))
    media_type = "application/octet-stream" if is_container else file.media_type
    part = EmailMessage(_POLICY)
    part.set_content(b"", *media_type.split("/"))
    if media_type.startswith("text/") and _is_utf8(file.data):
        part.set_param("charset", "utf-8")
    name = (
        f'="{quote(file.name)}"'
        if file.name.isascii()
        else f"*={encode_rfc2231(file.name, 'utf-8')}"
    )
    part.set_raw("Content-Disposition", f"attachment;\n filename{name}")
    return part.as_bytes()


def _split(data: bytes) -> Iterator[bytes]:
    return (data[at : at + _CHUNK_BYTES] for at in range(0, len(data), _CHUNK_BYTES))


def _is_utf8(data: bytes) -> bool:
    try:
        deque(codecs.iterdecode(_split(data), "utf-8"), maxlen=0)
    except UnicodeDecodeError:
        return False
    return True


def _is_plain(text: str) -> bool:
    return text.isascii() and "=?" not in text


def _text(text: str) -> str:
    return Header(text, "ascii" if _is_plain(text) else "utf-8", header_name="Subject").encode()


def _mailbox(box: Mailbox) -> str:
    if _is_plain(box.name):
        return str(box)
    return f"{Header(box.name, 'utf-8', header_name='From').encode()} <{box.address}>"
