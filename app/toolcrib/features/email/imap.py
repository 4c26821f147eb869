"""The IMAP client. It reads without marking, and never deletes."""

import re
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import date
from itertools import islice

from imapclient import SEEN, IMAPClient
from imapclient.exceptions import IMAPClientError, LoginError

from toolcrib.auth.vault import Vault
from toolcrib.core.background import in_thread
from toolcrib.core.errors import ToolError
from toolcrib.features.email import oauth
from toolcrib.features.email.incoming import START_BYTES, Incoming
from toolcrib.features.email.settings import WHERE, Account
from toolcrib.features.email.smtp import reason

Criteria = list[str | int | date]

MAX_BYTES = 35 * 1024 * 1024
_WINDOWS = (1000, 50_000)
"""How many mails one SEARCH covers: at first, and from then on."""


class Imap:
    """One connection. Its methods block, and those on mails work in the selected folder."""

    def __init__(self, client: IMAPClient) -> None:
        self.client = client
        self._count = 0

    def folders(self) -> dict[str, set[bytes]]:
        """Each folder's flags, by its name. INBOX comes first."""
        listed = {name: set(flags) for flags, _, name in self.client.list_folders()}
        real = {name: flags for name, flags in listed.items() if rb"\Noselect" not in flags}
        return {"INBOX": set(), **real}

    def select(self, folder: str, *, readonly: bool = True) -> tuple[int, int]:
        """Returns the folder's UIDVALIDITY, and the highest UID that it may have."""
        status = self.client.select_folder(folder, readonly)
        self._count = status[b"EXISTS"]
        return status[b"UIDVALIDITY"], status[b"UIDNEXT"] - 1

    def search(self, criteria: Criteria) -> Iterator[int]:
        """The UIDs that match, the newest first. It asks no further back than its caller reads."""
        charset = None if str(criteria).isascii() else "UTF-8"
        end, size, lowest = self._count, _WINDOWS[0], 2**32
        while end > 0:
            found = self.client.search([f"{max(end - size + 1, 1)}:{end}", *criteria], charset)
            # If another client removes mail meanwhile, the windows overlap.
            yield from sorted((uid for uid in found if uid < lowest), reverse=True)
            end, size, lowest = end - size, _WINDOWS[1], min([lowest, *found])

    def starts(self, uids: Iterator[int], batch: int) -> Iterator[list[Incoming]]:
        """The headers and the start of each mail, a batch at a time."""
        while some := list(islice(uids, batch)):
            yield self._fetch(some, f"BODY.PEEK[]<0.{START_BYTES}>", b"BODY[]<0>")

    def whole(self, mail: Incoming) -> Incoming:
        if mail.size > MAX_BYTES:
            sizes = f"{mail.size >> 20} MB, and the limit is {MAX_BYTES >> 20} MB"
            raise ToolError("TOO_LARGE", f"This mail is too large to read: it has {sizes}.")
        if found := self._fetch([mail.uid], "BODY.PEEK[]", b"BODY[]"):
            return found[0]
        raise ToolError("NOT_FOUND", "This mail has just been moved or deleted.", retryable=True)

    def _fetch(self, uids: Sequence[int], part: str, key: bytes) -> list[Incoming]:
        found = self.client.fetch(uids, [part, "FLAGS", "INTERNALDATE", "RFC822.SIZE"])
        return [
            Incoming(f[key], uid, f[b"RFC822.SIZE"], f[b"INTERNALDATE"], SEEN not in f[b"FLAGS"])
            for uid, f in found.items()
            if f.get(key) is not None
        ]


def containing(key: Sequence[str], text: str) -> Criteria:
    """Criteria for each word of the text. The library sends IMAP's own signs unquoted."""
    words = re.findall(r"[^\s(){%*\]\"\\\x00-\x1f\x7f\ud800-\udfff]+", text)
    return [item for word in words for item in (*key, word)]


@asynccontextmanager
async def session(account: Account, vault: Vault, timeout: float) -> AsyncIterator[Imap]:
    """Connect and log in. A failure, also in the block, becomes an error that names the fix."""
    credentials, client = await account.credentials(vault, timeout), None
    fix = "Check imap_server, imap_port, imap_security and ca_file, and that the server is up"

    def connect() -> IMAPClient:
        is_tls, tls = account.imap_security == "tls", account.tls_context()
        return IMAPClient(account.imap_server, account.imap_port, True, is_tls, False, tls, timeout)

    is_login = False
    try:
        client = await in_thread(connect)
        client.normalise_times = False
        if account.imap_security == "starttls":
            await in_thread(lambda: client.starttls(account.tls_context()))
        is_login = True
        await in_thread(lambda: _log_in(client, account, credentials))
        is_login = False
        yield Imap(client)
        with suppress(IMAPClientError, OSError):
            await in_thread(client.logout)
    except (IMAPClientError, OSError, UnicodeError) as error:
        if is_login:
            fix = f"Check username and {'oauth.scope' if account.oauth else 'password'}"
            if account.oauth:
                oauth.forget(account.oauth)
        server = f"{account.imap_server}:{account.imap_port}"
        problem = f"Account '{account.id}', at {server}, failed: {reason(error, credentials)}."
        kind = oauth.LoginFailed if isinstance(error, LoginError) else ToolError
        raise kind("UNAVAILABLE", f"{problem} {fix} ({WHERE}.accounts).", retryable=True) from None
    finally:
        if client:  # this also frees a thread that still waits for the server
            with suppress(OSError), client.socket() as connection:
                connection.shutdown(socket.SHUT_RDWR)


def _log_in(client: IMAPClient, account: Account, credentials: tuple[str, str] | None) -> None:
    if credentials is None:
        raise LoginError("it has no password")
    if account.oauth:
        client.oauth2_login(*credentials)
    elif client.has_capability("AUTH=PLAIN"):  # LOGIN takes only ASCII
        client.plain_login(*credentials)
    else:
        client.login(*credentials)


async def check(account: Account, vault: Vault, timeout: float) -> str:
    """Log in and open the inbox. Returns what was found, or raises ToolError."""
    async with session(account, vault, timeout) as imap:
        await in_thread(lambda: imap.select("INBOX"))
    return f"Read the inbox at {account.imap_server}:{account.imap_port} ({account.imap_security})."
