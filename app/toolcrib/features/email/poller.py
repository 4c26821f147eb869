"""Watching inboxes for the event `mail_received`. One worker at a time has a lease on each."""

import asyncio
import logging
import secrets
from collections.abc import Iterator
from contextlib import AsyncExitStack
from functools import partial
from itertools import islice

from toolcrib.auth.vault import Vault
from toolcrib.core import times
from toolcrib.core.background import every, in_thread
from toolcrib.db import Database
from toolcrib.db.rows import AnyRow, digest
from toolcrib.features.email import store
from toolcrib.features.email.imap import Imap, session
from toolcrib.features.email.oauth import LoginFailed
from toolcrib.features.email.settings import Account, EmailSettings

log = logging.getLogger(__name__)

POLL_SECONDS = 2
LEASE_SECONDS = 5
LOGIN_PAUSE_SECONDS = 30
BATCH = 50


class Poller:
    def __init__(self, db: Database, vault: Vault) -> None:
        self._db = db
        self._vault = vault
        self._holder = secrets.token_hex(8)
        self._settings: EmailSettings | None = None
        self._watches = AsyncExitStack()
        self.aclose = self._watches.aclose

    async def follow(self, settings: EmailSettings) -> None:
        """Watch the accounts that have readers in these settings, and no others."""
        if settings != self._settings:
            await self._watches.aclose()
            self._settings = settings
            for account in (each for each in settings.accounts if each.readers):
                watch = partial(self._watch, account, settings.timeout)
                await self._watches.enter_async_context(every(POLL_SECONDS, watch))

    async def _watch(self, account: Account, timeout: float) -> None:
        """Poll on one connection for as long as it lasts, and this worker has the lease."""
        if not (state := await self._claim(account)):
            return
        try:
            async with session(account, self._vault, timeout) as imap:
                while state:
                    await self._poll(account, imap, state)
                    await asyncio.sleep(POLL_SECONDS)
                    state = await self._claim(account)
        except LoginFailed as error:
            log.error("%s", error)
            await asyncio.sleep(LOGIN_PAUSE_SECONDS)

    async def _claim(self, account: Account) -> AnyRow | None:
        mailbox = digest([account.id, account.imap_server.lower(), account.login_name])
        return await self._db.write(store.claim, mailbox, self._holder, LEASE_SECONDS)

    async def _poll(self, account: Account, imap: Imap, state: AnyRow) -> None:
        validity, last_uid = await in_thread(lambda: imap.select("INBOX"))
        is_known = validity == state.uid_validity
        if is_known and last_uid == state.last_uid:
            return
        # A new UID may be old mail that was moved here. The hour allows for the server's clock.
        since = state.since - times.HOUR if is_known else state.since
        uids = _after(imap, state.last_uid) if is_known else _since(imap, since)
        batches = imap.starts(uids, BATCH)
        while (mails := await in_thread(lambda: next(batches, None))) is not None:
            for mail in mails:
                readers = account.readers if mail.arrived > since else []
                await self._db.write(store.announce, state.id, mail, readers, account.id)
        await self._db.write(store.advance, state, validity, last_uid)


def _after(imap: Imap, last_uid: int) -> Iterator[int]:
    found = imap.client.search(["UID", f"{last_uid + 1}:*"])
    yield from sorted(uid for uid in found if uid > last_uid)  # `n:*` always has the last mail


def _since(imap: Imap, since: int) -> Iterator[int]:
    """With no UID to go by: the mail that arrived since, and the last batch before it.

    That batch is noted as known, in case a later copy of the inbox gives it new times.
    """
    uids, older = imap.search([]), 0
    newer: list[int] = []
    while older < BATCH and (some := list(islice(uids, BATCH))):
        found = imap.client.fetch(some, ["INTERNALDATE"]).values()
        older += sum(times.instant_of(each[b"INTERNALDATE"]) <= since for each in found)
        newer += some
    yield from reversed(newer)
