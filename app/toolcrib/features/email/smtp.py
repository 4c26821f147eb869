"""The SMTP client. Nothing is tried twice, and each failure says if the mail left."""

import asyncio
import ssl
from base64 import b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiosmtplib
from aiosmtplib import SMTP, SMTPDataError, SMTPException, SMTPStatus

from toolcrib.auth.vault import Vault
from toolcrib.core.errors import ToolError
from toolcrib.core.secrets import BLANK
from toolcrib.features.email import oauth
from toolcrib.features.email.message import Mail
from toolcrib.features.email.settings import WHERE, Account

QUIT_SECONDS = 1


async def check(account: Account, vault: Vault, timeout: float) -> str:
    """Connect and log in, and send nothing. Returns what was found, or raises ToolError."""
    async with _session(account, vault, timeout) as client:
        await client.noop()
    login = "logged in" if account.has_password or account.oauth else "no password, so no login"
    return f"Connected to {_server(account)} ({account.security}); {login}."


async def send(
    account: Account, vault: Vault, mail: Mail, message_id: str, timeout: float
) -> dict[str, str]:
    """Hand the mail over. Returns the refused recipients, each with the server's reason."""
    chunks = await asyncio.to_thread(lambda: list(map(_dot_stuffed, mail.chunks(message_id))))
    async with _session(account, vault, timeout) as client:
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
            "MAIL_REFUSED", message, refused=list(refused), reasons=refused, retryable=True
        )
    return refused


@asynccontextmanager
async def _session(account: Account, vault: Vault, timeout: float) -> AsyncIterator[SMTP]:
    credentials = await account.credentials(vault, timeout)
    client = SMTP(
        hostname=account.smtp_server,
        port=account.smtp_port,
        timeout=timeout,
        # Both are always stated: left to itself, it logs in unencrypted where it finds no STARTTLS.
        use_tls=account.security == "tls",
        start_tls=False,
        tls_context=await asyncio.to_thread(account.tls_context),
    )
    step = "connect"
    try:
        await client.connect()
        if account.security == "starttls":
            step = "starttls"
            await client.starttls()
        step = "talk"
        try:
            await client.ehlo()
        except aiosmtplib.SMTPHeloError:
            await client.helo()
        if credentials:
            step = "login"
            await (client.auth_xoauth2 if account.oauth else client.login)(*credentials)
        step = "talk"
        yield client
        # The mail has left, so nothing may fail the call now.
        with suppress(SMTPException, OSError):
            await client.quit(timeout=QUIT_SECONDS)
    except (SMTPException, OSError, UnicodeError) as error:
        if step == "login" and account.oauth:
            oauth.forget(account.oauth)
        cause = reason(error, credentials if step == "login" else None)
        problem = f"Account '{account.id}', at {_server(account)}, failed: {cause}."
        fix = f"{_advice(account, step, error.__cause__ or error)} ({WHERE}.accounts)"
        raise ToolError(
            "UNAVAILABLE", f"{problem} Nothing was sent. {fix}.", retryable=True
        ) from None
    finally:
        client.close()


def _advice(account: Account, step: str, cause: BaseException) -> str:
    if isinstance(cause, ssl.SSLCertVerificationError):
        return "Set smtp_server to a name on its certificate, or name its issuer in ca_file"
    if step == "login":
        secret = "oauth.scope" if account.oauth else "password; many providers want an app password"
        return f"Check security, username and {secret}"
    if step == "starttls":
        return 'Use a port with TLS, or set security to "none" for a relay that you trust'
    other = "starttls" if account.security == "tls" else "tls"
    hint = f'. If it is, set security to "{other}"' if step == "connect" else ""
    return f"Check smtp_server, smtp_port and timeout, and that the server is up{hint}"


def _refusal(account: Account, what: str, fix: str = "") -> ToolError:
    problem = f"Account '{account.id}', at {_server(account)}, refused {what}."
    return ToolError("MAIL_REFUSED", f"{problem} Nothing was sent. {fix}".strip(), retryable=True)


def _server(account: Account) -> str:
    return f"{account.smtp_server}:{account.smtp_port}"


def reason(error: Exception, credentials: tuple[str, str] | None = None) -> str:
    """What the server or the system said, on one line."""
    said = str(error) or type(error).__name__
    if isinstance(error, aiosmtplib.SMTPResponseException):
        said = f"{error.code} {error.message}"
    if credentials:
        # Some servers quote the line that they refuse.
        xoauth2 = "user={}\1auth=Bearer {}\1\1".format(*credentials)
        for secret in (xoauth2, "\0".join(["", *credentials]), credentials[1]):
            encoded = b64encode(secret.encode(errors="replace")).decode()
            said = said.replace(encoded, BLANK).replace(secret, BLANK)
    return " ".join(said.encode(errors="replace").decode().split())[:300].rstrip(".")
