"""A mail, and its bytes on the wire."""

from collections.abc import Sequence
from dataclasses import dataclass
from email.header import Header
from email.message import EmailMessage
from email.policy import SMTPUTF8
from email.utils import encode_rfc2231, formatdate, quote

from toolcrib.features.email.address import Mailbox, lower
from toolcrib.toolkit.result import File

# We encode headers ourselves, and `email` leaves them alone. Given plain text it would decode any
# `=?utf-8?q?=0A?=` in it to a line break, and it can lose the quotes of a name that it folds.
_POLICY = SMTPUTF8.clone(refold_source="none", cte_type="7bit")


@dataclass(frozen=True)
class Mail:
    sender: Mailbox
    to: list[Mailbox]
    cc: list[Mailbox]
    subject: str
    body: str
    attachments: Sequence[File] = ()

    @property
    def recipients(self) -> list[str]:
        """Each address once."""
        return list({lower(box.address): box.address for box in self.to + self.cc}.values())

    def as_bytes(self, message_id: str) -> bytes:
        message = EmailMessage(_POLICY)
        for name, boxes in (("From", [self.sender]), ("To", self.to), ("Cc", self.cc)):
            if boxes:
                message.set_raw(name, ",\n ".join(map(_mailbox, boxes)))
        message.set_raw("Subject", _text(self.subject))
        message.set_raw("Date", formatdate(localtime=True))
        message.set_raw("Message-ID", message_id)
        # `email` takes NUL for plain ASCII, and servers refuse it.
        message.set_content(self.body, cte="quoted-printable" if "\0" in self.body else None)
        if self.attachments:
            message.make_mixed()
        for file in self.attachments:
            message.attach(_attachment(file))
        return message.as_bytes()


def _attachment(file: File) -> EmailMessage:
    # These may not be encoded, and mail would change their line ends.
    is_container = file.media_type.startswith(("message/", "multipart/"))
    media_type = "application/octet-stream" if is_container else file.media_type
    part = EmailMessage(_POLICY)
    part.set_content(file.data, *media_type.split("/"))
    if media_type.startswith("text/") and _is_utf8(file.data):
        part.set_param("charset", "utf-8")
    name = (
        f'="{quote(file.name)}"'
        if file.name.isascii()
        else f"*={encode_rfc2231(file.name, 'utf-8')}"
    )
    part.set_raw("Content-Disposition", f"attachment;\n filename{name}")
    return part


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="replace").encode() == data


def _is_plain(text: str) -> bool:
    return text.isascii() and "=?" not in text


def _text(text: str) -> str:
    return Header(text, "ascii" if _is_plain(text) else "utf-8", header_name="Subject").encode()


def _mailbox(box: Mailbox) -> str:
    if _is_plain(box.name):
        return str(box)
    return f"{Header(box.name, 'utf-8', header_name='From').encode()} <{box.address}>"
