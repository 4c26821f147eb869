"""A mail to send, and the SMTP client. Nothing is tried twice, and a failure says if it left."""

import asyncio
import base64
import codecs
import hashlib
import secrets
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from email.header import Header
from email.message import EmailMessage
from email.policy import SMTPUTF8
from email.utils import encode_rfc2231, formatdate, quote
from pathlib import PurePath
from typing import Any, BinaryIO, Protocol

import aiosmtplib
from aiosmtplib import SMTP, SMTPDataError, SMTPException, SMTPStatus

from toolcrib.core.errors import ToolError
from toolcrib.documents.kinds import media_type_of
from toolcrib.features.email.address import Mailbox, lower
from toolcrib.features.email.login import Login, reason
from toolcrib.features.email.settings import WHERE, Account
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.result import File

QUIT_SECONDS = 1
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


def attachments(files: Files, ctx: Context, paths: Sequence[str]) -> list[File]:
    attached, room = [], MAX_BYTES
    for path in paths:
        with files.open(ctx, path) as file:
            data = file.read(room + 1)
        if (room := room - len(data)) < 0:
            limit = f"Attachments may have {MAX_BYTES >> 20} MB in all"
            raise ToolError("TOO_LARGE", f"{limit}, and {path} passes that. Nothing was sent.")
        # Mail programs decode `=?...?=` and obey direction marks, and would show another name.
        name = PurePath(path).name.replace("=?", "=_")
        name = "".join(c if c.isprintable() else "_" for c in name)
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
    plain, encoded = f'="{quote(file.name)}"', f"*={encode_rfc2231(file.name, 'utf-8')}"
    name = plain if file.name.isascii() else encoded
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


async def check(login: Login) -> str:
    """Connect and log in, and send nothing. Returns what was found, or raises ToolError."""
    async with _session(login) as client:
        await client.noop()
    account = login.account
    how = "logged in" if account.has_password or account.oauth else "no password, so no login"
    return f"Connected to {_server(account)} ({account.security}); {how}."


async def send(login: Login, mail: Mail, message_id: str) -> dict[str, str]:
    """Hand the mail over. Returns the refused recipients, each with the server's reason."""
    account = login.account
    chunks = await asyncio.to_thread(lambda: list(map(_dot_stuffed, mail.chunks(message_id))))
    async with _session(login) as client:
        refused = await _envelope(client, account, mail)
        try:
            await _data(client, chunks)
        except (SMTPException, OSError) as error:
            if isinstance(error, SMTPDataError) and error.code >= 400:
                raise _refusal(account, f"the mail ({reason(error)})") from None
            message = (
                f"{_server(account)} did not confirm the mail ({reason(error)}), "
                "but may have sent it. Send it again only if you learn that it did not arrive."
            )
            raise ToolError("OUTCOME_UNKNOWN", message, message_id=message_id) from None
    return refused


def _dot_stuffed(chunk: bytes) -> bytes:
    """Lines as DATA takes them (RFC 5321): each ends in CRLF, and a leading dot is doubled."""
    lines = (b"." + line if line.startswith(b".") else line for line in chunk.splitlines())
    return b"\r\n".join(lines) + b"\r\n"


async def _data(client: SMTP, chunks: list[bytes]) -> None:
    """Like `client.data`, which would block the event loop to escape and encrypt a whole mail."""
    protocol, reply = client.protocol, await client.execute_command(b"DATA")
    if protocol is None or reply.code != SMTPStatus.start_input:
        raise SMTPDataError(reply.code, reply.message)
    for chunk in chunks:
        protocol.write(chunk)
        await asyncio.sleep(0)
    if (reply := await client.execute_command(b".")).code != SMTPStatus.completed:
        raise SMTPDataError(reply.code, reply.message)


async def _envelope(client: SMTP, account: Account, mail: Mail) -> dict[str, str]:
    options = [] if "".join([mail.sender.address, *mail.recipients]).isascii() else ["SMTPUTF8"]
    if options and not client.supports_extension("smtputf8"):
        raise _refusal(account, "addresses that are not ASCII before the @ (it lacks SMTPUTF8)")
    refused = {}
    try:
        await client.mail(mail.sender.address, options=options, encoding="utf-8")
    except aiosmtplib.SMTPSenderRefused as error:
        check = f"Check its email and password in {WHERE}.accounts."
        fix = check if error.code >= 500 else "The server says that this will pass."
        raise _refusal(account, f"the sender ({reason(error)})", fix) from None
    for address in mail.recipients:
        try:
            await client.rcpt(address, encoding="utf-8")
        except aiosmtplib.SMTPRecipientRefused as error:
            if not client.is_connected:
                raise
            refused[address] = reason(error)
    if len(refused) == len(mail.recipients):
        message = f"{_server(account)} refused every recipient. Nothing was sent."
        raise ToolError(
            "MAIL_REFUSED", message, refused=[*refused], reasons=refused, retryable=True
        )
    return refused


@asynccontextmanager
async def _session(login: Login) -> AsyncIterator[SMTP]:
    account, secret = login.account, await login.secret()
    client = SMTP(
        hostname=account.smtp_server,
        port=account.smtp_port,
        timeout=login.timeout,
        # Both are always stated: left to itself, it logs in unencrypted where it finds no STARTTLS.
        use_tls=account.security == "tls",
        start_tls=account.security == "starttls",
        tls_context=await asyncio.to_thread(login.tls_context),
    )
    try:
        await client.connect()
        try:
            await client.ehlo()
        except aiosmtplib.SMTPHeloError:
            await client.helo()
        if secret:
            log_in = client.auth_xoauth2 if account.oauth else client.login
            try:
                await log_in(account.login_name, secret)
            except (SMTPException, UnicodeError) as error:
                raise login.refused(_server(account), error, secret) from None
        yield client
        # The mail has left, so nothing may fail the call now.
        with suppress(SMTPException, OSError):
            await client.quit(timeout=QUIT_SECONDS)
    except (SMTPException, OSError, UnicodeError) as error:
        fix = (
            "Nothing was sent. Check that the server is up, and smtp_server, smtp_port, ca_file "
            f'and security, which is "{account.security}" and may be "tls", "starttls" or "none"'
        )
        raise login.failed(_server(account), error, fix) from None
    finally:
        client.close()


def _refusal(account: Account, what: str, fix: str = "") -> ToolError:
    problem = f"Account '{account.id}', at {_server(account)}, refused {what}."
    return ToolError("MAIL_REFUSED", f"{problem} Nothing was sent. {fix}".strip(), retryable=True)


def _server(account: Account) -> str:
    return f"{account.smtp_server}:{account.smtp_port}"
