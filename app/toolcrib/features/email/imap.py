"""The IMAP client. It reads without marking, and never deletes."""

import re
import socket
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import date
from itertools import islice

from imapclient import SEEN, IMAPClient
from imapclient.exceptions import IMAPClientError

from toolcrib.core.background import in_thread
from toolcrib.core.errors import ToolError
from toolcrib.features.email.incoming import START_BYTES, Incoming
from toolcrib.features.email.login import Login

Criteria = list[str | int | date]

MAX_BYTES = 35 * 1024 * 1024
_PIECE_BYTES = 2 * 1024 * 1024
_FACTS = (b"FLAGS", b"INTERNALDATE", b"RFC822.SIZE")
_WINDOWS = (1000, 50_000)
"""How many mails one SEARCH covers: at first, and from then on."""


class Imap:
    """One connection. Its methods block, and those on mails work in the selected folder."""

    def __init__(self, client: IMAPClient) -> None:
        self.client = client
        self._count = 0

    def folders(self) -> dict[str, Sequence[bytes]]:
        """Each folder's flags in lower case, by its name. INBOX comes first."""
        listed = self.client.list_folders()
        named = {name: [flag.lower() for flag in flags] for flags, _, name in listed}
        return {
            "INBOX": (),
            **{n: flags for n, flags in named.items() if rb"\noselect" not in flags},
        }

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

    def starts(self, uids: Iterable[int], batch: int) -> Iterator[Incoming]:
        """The headers and the start of each mail, fetched a batch at a time."""
        uids = iter(uids)
        while some := list(islice(uids, batch)):
            found = self.client.fetch(some, [f"BODY.PEEK[]<0.{START_BYTES}>", *_FACTS])
            for uid in (uid for uid in some if found.get(uid, {}).get(b"BODY[]<0>") is not None):
                flags, arrived, size = (found[uid][fact] for fact in _FACTS)
                yield Incoming(found[uid][b"BODY[]<0>"], uid, size, arrived, SEEN not in flags)

    def whole(self, mail: Incoming) -> Incoming:
        """The mail, with the rest of its bytes."""
        if mail.size > MAX_BYTES:
            sizes = f"{mail.size >> 20} MB, and the limit is {MAX_BYTES >> 20} MB"
            raise ToolError("TOO_LARGE", f"This mail is too large to read: it has {sizes}.")
        # In pieces: imaplib formats each answer for its log, and holds the GIL meanwhile.
        raw, piece = bytearray(), None
        while len(raw) <= MAX_BYTES and (piece is None or len(piece) == _PIECE_BYTES):
            found = self.client.fetch(mail.uid, [f"BODY.PEEK[]<{len(raw)}.{_PIECE_BYTES}>"])
            if (piece := found.get(mail.uid, {}).get(b"BODY[]<%d>" % len(raw))) is None:
                raise ToolError("NOT_FOUND", "This mail has just been moved.", retryable=True)
            raw += piece
        mail.raw = bytes(raw)
        return mail


def containing(key: Sequence[str], text: str) -> Criteria:
    """Criteria for each word of the text. The library sends IMAP's own signs unquoted."""
    words = re.findall(r"[^\s(){%*\]\"\\\x00-\x1f\x7f\ud800-\udfff]+", text)
    return [item for word in words for item in (*key, word)]


@asynccontextmanager
async def session(login: Login) -> AsyncIterator[Imap]:
    """Connect and log in. A failure, also in the block, becomes an error that names the fix."""
    account, secret, client = login.account, await login.secret(), None
    host, port, security = account.imap_server, account.imap_port, account.imap_security

    def log_in(client: IMAPClient) -> None:
        if security == "starttls":
            client.starttls(login.tls_context())
        try:
            if account.oauth:
                client.oauth2_login(account.login_name, secret)
            elif client.has_capability("AUTH=PLAIN"):  # LOGIN takes only ASCII
                client.plain_login(account.login_name, secret)
            else:
                client.login(account.login_name, secret)
        except (IMAPClientError, UnicodeError) as error:
            raise login.refused(f"{host}:{port}", error, secret) from None

    def connect() -> IMAPClient:
        tls, timeout = login.tls_context(), login.timeout
        return IMAPClient(host, port, ssl=security == "tls", ssl_context=tls, timeout=timeout)

    try:
        client = await in_thread(connect)
        client.normalise_times = False
        await in_thread(lambda: log_in(client))
        yield Imap(client)
        with suppress(IMAPClientError, OSError):
            await in_thread(client.logout)
    except (IMAPClientError, OSError, UnicodeError) as error:
        fix = "Check imap_server, imap_port, imap_security and ca_file, and that the server is up"
        raise login.failed(f"{host}:{port}", error, fix) from None
    finally:
        if client:  # this also frees a thread that still waits for the server
            with suppress(OSError), client.socket() as connection:
                connection.shutdown(socket.SHUT_RDWR)


async def check(login: Login) -> str:
    """Log in and open the inbox. Returns what was found, or raises ToolError."""
    async with session(login) as imap:
        await in_thread(lambda: imap.select("INBOX"))
    account = login.account
    return f"Read the inbox at {account.imap_server}:{account.imap_port} ({account.imap_security})."
