"""Delivering the outbox to the webhook. Every worker tries, and one claims each notice."""

import asyncio
import logging
from collections.abc import Awaitable

from toolcrib.calls.events import notices, webhook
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
        while await self._db.read(notices.any_due):
            # With broken settings this raises, and the notices wait until they are mended.
            url = self._settings.section(webhook.Notify, "notify").webhook_url
            claimed = await self._db.write(notices.claim, AT_ONCE, CLAIM_SECONDS)
            if url is None:
                await asyncio.gather(*(self._db.write(notices.remove, n.seq) for n in claimed))
            elif claimed:
                async with webhook.connection() as client:
                    sends = (self._settle(n, webhook.post(client, url, n.body)) for n in claimed)
                    await asyncio.gather(*sends)

    async def _settle(self, notice: AnyRow, sending: Awaitable[None]) -> None:
        try:
            await sending
        except webhook.Undelivered as error:
            about = {"fields": {name: notice.body[name] for name in ("event", "id")}}
            if error.retry and notice.attempts <= len(RETRY_SECONDS):
                pause = RETRY_SECONDS[notice.attempts - 1]
                log.warning("%s Next try in %d s.", error, pause, extra=about)
                await self._db.write(notices.put_off, notice.seq, pause)
                return
            log.error("%s This notice is not sent again.", error, extra=about)
        await self._db.write(notices.remove, notice.seq)
