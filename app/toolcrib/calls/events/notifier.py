"""The webhook's outbox, which is filled from the feed. One worker claims and posts each notice."""

import asyncio
import logging
import re
from collections.abc import Collection

from sqlalchemy import Connection, select

from toolcrib.auth.identity import USER
from toolcrib.auth.settings import public_url
from toolcrib.calls import store as calls
from toolcrib.calls.events import slack, store, webhook
from toolcrib.calls.record import HELD
from toolcrib.core import times
from toolcrib.core.secrets import redact
from toolcrib.core.settings import SettingsFile
from toolcrib.db import Database, insert_all, lock
from toolcrib.db.rows import AnyRow, Rows
from toolcrib.db.tables import notices, webhook_cursor

log = logging.getLogger(__name__)

AT_ONCE = 20
CLAIM_SECONDS = 3 * webhook.TIMEOUT_SECONDS
RETRY_SECONDS = (5, 30, 120, 600, 3600)
MAX_RETRY_SECONDS = 86_400
_BATCH = 500
_OLDEST = select(notices.c.seq).order_by(notices.c.seq)
_TEXTS = {
    "call_held": "{who} waits for your approval of {tool}",
    "call_ended": "A held call of {who} has ended: {state}",
    "urgent_message": "Urgent, from {who}: {subject}",
    "question": "{who} waits for your decision: {subject}",
    "inbox_message": "From {who}: {subject}",
    "inbox_reply": "A message from {who} was answered",
    "mail_received": "{who} has new mail",
    "tools_changed": "The tools of {mount} have changed",
    "task_ready": "A task is ready for {who}",
    "task_ended": "A task for {who} has ended: {status}",
}


class Notifier:
    def __init__(self, db: Database, settings: SettingsFile) -> None:
        self._db = db
        self._settings = settings

    async def deliver(self) -> None:
        """Post all notices that are new or due for a retry."""
        while (latest := await self._db.read(_any_work)) is not None:
            # With broken settings this raises, and the events wait until they are fixed.
            notify = self._settings.section(webhook.Notify, "notify")
            if notify.webhook_url is None:
                await self._db.write(_skip_all, latest)
                return
            base = public_url(self._settings)
            has_read = await self._db.write(_enqueue, notify.events)
            if not ((claimed := await self._db.write(_claim)) or has_read):
                return  # another worker is at it
            await asyncio.gather(*(self._post(notify, notice, base) for notice in claimed))

    async def _post(self, notify: webhook.Notify, notice: AnyRow, base: str | None) -> None:
        """Post a notice, and remove it from the outbox or schedule a retry."""
        this = notices.c.seq == notice.seq
        try:
            if body := await self._for_slack(notice.body) if notify.slack else notice.body:
                await webhook.post(notify, body, base)
        except webhook.Undelivered as error:
            about = {"fields": {name: notice.body[name] for name in ("event", "id")}}
            if error.retry_after is not None and notice.attempts <= len(RETRY_SECONDS):
                asked = min(error.retry_after, MAX_RETRY_SECONDS)
                pause = max(RETRY_SECONDS[notice.attempts - 1], asked)
                log.warning("%s Next try in %d s.", error, pause, extra=about)
                later = notices.update().where(this).values(due_at=times.after(pause))
                await self._db.write(lambda db: db.execute(later).rowcount)
                return
            log.error("%s This notice is not sent again.", error, extra=about)
        await self._db.write(lambda db: db.execute(notices.delete().where(this)).rowcount)

    async def _for_slack(self, notice: webhook.Notice) -> webhook.Notice | None:
        """A held call gets its buttons only now, so that the outbox holds no arguments."""
        if notice["event"] != "held_call":
            return notice
        held = await self._db.read(calls.get, notice["id"])
        if notice.get("awaits") == [USER] or (held and held.awaits == [USER]):
            return None
        if held and held.state == HELD and (blocks := slack.describe(held)):
            return {**notice, "blocks": blocks + slack.buttons(held)}
        return notice


def notice_of(event: AnyRow, kinds: Collection[str] | None) -> webhook.Notice | None:
    """The event's notice, or None if it is not posted. The default is what needs a person."""
    # A mail's sender and subject would tell a third party who the user is.
    details = {} if event.kind == "mail_received" else redact(event.details)
    details.pop("group", None)
    is_urgent, asks = details.get("priority") == "urgent", details.get("needs_approval")
    is_for_staff = event.kind == "call_held" and details.get("awaits") != [USER]
    needs_a_person = is_for_staff or is_urgent or asks or event.kind == "tools_changed"
    if not (needs_a_person if kinds is None else event.kind in kinds):
        return None
    if event.details.get("receiver", event.profile) != event.profile:
        return None  # the sender's copy of a task's end
    name = "urgent_message" if is_urgent else {"call_held": "held_call"}.get(event.kind, event.kind)
    template = _TEXTS["urgent_message" if is_urgent else "question" if asks else event.kind]
    words = details | {"who": event.profile, "subject": defang(details.get("subject", ""))}
    if details.get("script"):
        words["who"] = f"A script of {event.profile}"
    # The user is left out, since the post goes to a third party.
    about = {"id": event.id, "profile": event.profile, "at": times.iso(event.at)}
    return {"text": template.format_map(words), "event": name, **about, **details}


def defang(text: str) -> str:
    """An agent's text on one line, in which no chat finds a link: `https[:]//example[.]com`."""
    text = re.sub(r":(?=[^\s\d])|\.(?=[^\s\d.]|\d+\.\d)", r"[\g<0>]", " ".join(text.split()))
    return text.replace("](", "] (")


def _any_work(db: Connection) -> int | None:
    """The feed's end, if it has new events or a notice is due."""
    due, latest = _OLDEST.where(notices.c.due_at <= times.now()).limit(1), store.latest(db)
    return latest if latest > _cursor(db) or db.scalar(due) is not None else None


def _enqueue(db: Connection, kinds: Collection[str] | None) -> bool:
    """Put the notices of a batch of new events in the outbox. False if there are no new events."""
    lock(db, "webhook")
    if events := store.after(db, _cursor(db), _BATCH):
        bodies = ((event.user_id, notice_of(event, kinds)) for event in events)
        rows = [{"user_id": u, "body": b, "attempts": 0, "due_at": 0} for u, b in bodies if b]
        insert_all(db, notices, rows)
        _move_cursor(db, events[-1].seq)
    return bool(events)


def _skip_all(db: Connection, latest: int) -> None:
    """Drop the outbox and pass over all events, so that no backlog builds with no webhook."""
    lock(db, "webhook")
    _move_cursor(db, max(latest, _cursor(db)))
    db.execute(notices.delete())


def _cursor(db: Connection) -> int:
    return db.scalar(select(webhook_cursor.c.after)) or 0


def _move_cursor(db: Connection, after: int) -> None:
    if not db.execute(webhook_cursor.update().values(after=after)).rowcount:
        db.execute(webhook_cursor.insert(), {"after": after})


def _claim(db: Connection) -> Rows:
    """Lease the notices that are due, so that no other worker posts them meanwhile."""
    due = _OLDEST.where(notices.c.due_at <= times.now()).limit(AT_ONCE)
    taken = {"attempts": notices.c.attempts + 1, "due_at": times.after(CLAIM_SECONDS)}
    seqs = db.scalars(due.with_for_update(skip_locked=True)).all()
    update = notices.update().where(notices.c.seq.in_(seqs)).values(taken)
    return db.execute(update.returning(notices)).all()
