"""A real SMTP server on loopback, for any test that sends mail.

with SmtpServer(tmp_path) as smtp:
    settings = {"tool_config": {"email": {"accounts": [smtp.account()]}}}
    ...
    assert smtp.subjects == ["Hello"]
"""

import asyncio
import base64
import email
import email.policy
import ssl
import threading
import time
from dataclasses import dataclass

import trustme
from aiosmtpd.smtp import SMTP, AuthResult


@dataclass
class Received:
    sender: str
    recipients: list[str]
    raw: bytes

    @property
    def message(self):
        return email.message_from_string(self.raw.decode(), policy=email.policy.default)

    @property
    def text(self):
        return self.message.get_content().replace("\r\n", "\n")


class SmtpServer:
    """`security` is `tls`, `starttls` or `none`. With a password, it takes no mail before a login.

    `replies` maps a recipient, or `MAIL`, `DATA`, `QUIT` or `AUTH`, to the line to answer with.
    `HANG_UP` and `SILENCE` may stand for a line. While `gate` is clear, a mail is kept in `mails`
    but not yet confirmed to its sender.
    """

    HANG_UP = "hang up"
    SILENCE = "silence"

    def __init__(self, folder, security="none", password=None, name="127.0.0.1", **options):
        self.security = security
        self.password = password
        self.mails = []
        self.logins = []
        self.replies = {}
        self.gate = threading.Event()
        self.gate.set()
        self._options = options
        self._tls = self.ca_file = None
        if security != "none":
            authority = trustme.CA()
            self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert(name).configure_cert(self._tls)
            self.ca_file = str(folder / f"ca-{id(self)}.pem")
            authority.cert_pem.write_to_path(self.ca_file)

    def account(self, **changes):
        """An entry for `tool_config.email.accounts` that sends through this server."""
        return {
            "id": "main",
            "email": "agent@example.com",
            "smtp_server": "127.0.0.1",
            "smtp_port": self.port,
            "security": self.security,
            "password": self.password,
            "ca_file": self.ca_file,
            **changes,
        }

    @property
    def subjects(self):
        return [mail.message["Subject"] for mail in self.mails]

    def wait_for(self, count=1, seconds=60):
        deadline = time.monotonic() + seconds
        while len(self.mails) < count:
            assert time.monotonic() < deadline, f"{len(self.mails)} of {count} mails arrived"
            time.sleep(0.01)
        return self.mails

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(ready)], daemon=True)
        self._thread.start()
        assert ready.wait(60)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _serve(self, ready):
        # Not aiosmtpd's Controller, which cannot take a free port without a race.
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        implicit = self._tls if self.security == "tls" else None
        server = await self._loop.create_server(self._session, "127.0.0.1", 0, ssl=implicit)
        self.port = server.sockets[0].getsockname()[1]
        ready.set()
        await self._stop.wait()
        server.close()

    def _session(self):
        starttls = self.security == "starttls"
        options = {
            "hostname": "mail.example.com",
            "enable_SMTPUTF8": True,
            "tls_context": self._tls if starttls else None,
            "require_starttls": starttls,
            "auth_require_tls": starttls,
            "authenticator": self._authenticate,
        }
        return SMTP(self, **{**options, **self._options})

    def _authenticate(self, server, session, envelope, mechanism, given):
        self.logins.append((given.login.decode(), given.password.decode()))
        right = given.password.decode() == self.password
        return AuthResult(success=right, handled=False, message=self.replies.get("AUTH"))

    async def auth_XOAUTH2(self, server, args):
        """The password stands for the one access token that it takes."""
        user, bearer, *_ = base64.b64decode(args[1]).decode().split("\1")
        self.logins.append((user.removeprefix("user="), bearer.removeprefix("auth=Bearer ")))
        message = f"535 5.7.3 Refused: {args[1]}"
        right = self.logins[-1][1] == self.password
        return AuthResult(success=right, handled=False, message=None if right else message)

    async def _reply(self, server, key, usual="250 OK"):
        reply = self.replies.get(key, usual)
        if reply == self.HANG_UP:
            server.transport.abort()
        if reply in (self.HANG_UP, self.SILENCE):
            await asyncio.Future()
        return reply

    async def handle_MAIL(self, server, session, envelope, address, options):
        if self.password and not session.authenticated:
            return "530 5.7.0 Authentication required"
        envelope.mail_from = address
        return await self._reply(server, "MAIL")

    async def handle_RCPT(self, server, session, envelope, address, options):
        reply = await self._reply(server, address)
        if reply.startswith("2"):
            envelope.rcpt_tos.append(address)
        return reply

    async def handle_DATA(self, server, session, envelope):
        if not self.replies.get("DATA", "").startswith(("4", "5")):
            self.mails.append(Received(envelope.mail_from, envelope.rcpt_tos, envelope.content))
        while not self.gate.is_set():
            await asyncio.sleep(0.01)
        return await self._reply(server, "DATA")

    async def handle_QUIT(self, server, session, envelope):
        return await self._reply(server, "QUIT", "221 Bye")
