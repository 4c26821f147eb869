"""Watching an inbox for the event `mail_received`. One worker at a time has a lease on it."""

import asyncio
import logging
from collections.abc import Iterator
from functools import partial
from itertools import islice

from toolcrib.core import times
from toolcrib.core.background import in_thread
from toolcrib.db import Database
from toolcrib.db.rows import AnyRow, digest, new_id
from toolcrib.features.email import store
from toolcrib.features.email.imap import Imap, session
from toolcrib.features.email.incoming import Incoming
from toolcrib.features.email.login import Login, LoginFailed

log = logging.getLogger(__name__)

POLL_SECONDS = 2
LEASE_SECONDS = 5
LOGIN_PAUSE_SECONDS = 30
BATCH = 50
_THIS_WORKER = new_id()


async def watch(db: Database, login: Login) -> None:
    """Poll on one connection for as long as it lasts, and this worker has the lease."""
    account = login.account
    mailbox = digest([account.id, account.imap_server.lower(), account.login_name])
    if not (state := await db.write(store.claim, mailbox, _THIS_WORKER, LEASE_SECONDS)):
        return
    try:
        async with session(login) as imap:
            while state:
                place = await in_thread(lambda: imap.select("INBOX"))
                if place != (state.uid_validity, state.last_uid):
                    mails = _arrivals(imap, state, is_renumbered=place[0] != state.uid_validity)
                    while found := await in_thread(partial(next, mails, None)):
                        mail, is_new = found
                        readers = account.readers if is_new else []
                        await db.write(store.announce, mailbox, mail, readers, account)
                    await db.write(store.advance, state, *place)
                await asyncio.sleep(POLL_SECONDS)
                state = await db.write(store.claim, mailbox, _THIS_WORKER, LEASE_SECONDS)
    except LoginFailed as error:
        log.error("%s", error)
        await asyncio.sleep(LOGIN_PAUSE_SECONDS)


def _arrivals(imap: Imap, state: AnyRow, is_renumbered: bool) -> Iterator[tuple[Incoming, bool]]:
    """The mail since the last poll, each with whether it came after the watch began."""
    if is_renumbered:
        since, uids = state.since, _since(imap, state.since)
    else:
        # A new UID may be old mail that was moved here. The hour allows for the server's clock.
        since, found = state.since - times.HOUR, imap.client.search(f"UID {state.last_uid + 1}:*")
        uids = [uid for uid in found if uid > state.last_uid]  # `n:*` always has the last mail
    yield from ((mail, mail.arrived > since) for mail in imap.starts(sorted(uids), BATCH))


def _since(imap: Imap, since: int) -> list[int]:
    """With no UID to go by: the mail that arrived since, and the last batch before it.

    That batch is noted as known, in case a later copy of the inbox gives it new times.
    """
    uids, older, newer = imap.search([]), 0, []
    while older < BATCH and (some := list(islice(uids, BATCH))):
        found = imap.client.fetch(some, ["INTERNALDATE"]).values()
        older += sum(times.instant_of(each[b"INTERNALDATE"]) <= since for each in found)
        newer += some
    return newer
