"""Posting the feed's events to the webhook. Every worker tries, and one claims each notice."""

import asyncio
import logging
from collections.abc import Awaitable
from functools import partial

from toolcrib.auth.settings import public_url
from toolcrib.calls.events import notices, webhook
from toolcrib.calls.events.wording import notice_of
from toolcrib.core.settings import SettingsFile
from toolcrib.db import Database
from toolcrib.db.rows import AnyRow

log = logging.getLogger(__name__)

AT_ONCE = 20
CLAIM_SECONDS = 3 * webhook.TIMEOUT_SECONDS
RETRY_SECONDS = (5, 30, 120, 600, 3600)


class Notifier:
    def __init__(self, db: Database, settings: SettingsFile) -> None:
        self._db = db
        self._settings = settings

    async def deliver(self) -> None:
        """Post all notices that are new or due for a retry."""
        while await self._db.read(notices.any_work):
            # With broken settings this raises, and the events wait until they are fixed.
            notify = self._settings.section(webhook.Notify, "notify")
            if notify.webhook_url is None:
                await self._db.write(notices.skip_all)
                return
            base = public_url(self._settings)
            wanted = partial(notice_of, kinds=notify.events)
            is_behind = await self._db.write(notices.enqueue, wanted)
            if claimed := await self._db.write(notices.claim, AT_ONCE, CLAIM_SECONDS):
                async with webhook.connection() as client:
                    post = partial(webhook.post, client, notify, public_url=base)
                    await asyncio.gather(*(self._send(n, post(n.body)) for n in claimed))
            elif not is_behind:
                return

    async def _send(self, notice: AnyRow, sending: Awaitable[None]) -> None:
        """Await a post, and remove its notice from the outbox or schedule a retry."""
        try:
            await sending
        except webhook.Undelivered as error:
            about = {"fields": {name: notice.body[name] for name in ("event", "id")}}
            if error.retry and notice.attempts <= len(RETRY_SECONDS):
                pause = RETRY_SECONDS[notice.attempts - 1]
                log.warning("%s Next try in %d s.", error, pause, extra=about)
                await self._db.write(notices.postpone, notice.seq, pause)
                return
            log.error("%s This notice is not sent again.", error, extra=about)
        await self._db.write(notices.remove, notice.seq)
