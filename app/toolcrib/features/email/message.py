"""A mail, and its bytes on the wire."""

from dataclasses import dataclass
from email.header import Header
from email.message import EmailMessage
from email.policy import SMTPUTF8
from email.utils import formatdate

from toolcrib.features.email.address import Mailbox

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

    @property
    def recipients(self) -> list[str]:
        """Each address once."""
        return list({box.address.lower(): box.address for box in self.to + self.cc}.values())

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
        return message.as_bytes()


def _is_plain(text: str) -> bool:
    return text.isascii() and "=?" not in text


def _text(text: str) -> str:
    return Header(text, "ascii" if _is_plain(text) else "utf-8", header_name="Subject").encode()


def _mailbox(box: Mailbox) -> str:
    if _is_plain(box.name):
        return str(box)
    return f"{Header(box.name, 'utf-8', header_name='From').encode()} <{box.address}>"
