"""The threads of mail that was sent, and how far each inbox has been reported."""

from collections.abc import Sequence

from sqlalchemy import Connection, select, text

from toolcrib.calls.events import store as events
from toolcrib.core import times
from toolcrib.core.caller import Caller
from toolcrib.db import insert_all, lock_user
from toolcrib.db.rows import AnyRow, digest
from toolcrib.db.tables import mailboxes, sent_mails
from toolcrib.features.email.address import lower
from toolcrib.features.email.incoming import Incoming
from toolcrib.features.email.settings import Account

_IF_NEW = "ON CONFLICT DO NOTHING"
_NOTE = text(f"INSERT INTO received_mails (id) VALUES (:id) {_IF_NEW}")


def add_sent(db: Connection, message_id: str, caller: Caller, recipients: Sequence[str]) -> None:
    lock_user(db, caller.user)
    whose = {"profile": caller.profile, "user_id": caller.user, "conversation": caller.conversation}
    row = {"message_id": message_id, "recipients": list(map(lower, recipients)), **whose}
    # An approved call that surely failed may run again, with the same id.
    again = "ON CONFLICT (message_id) DO UPDATE SET recipients = excluded.recipients"
    insert_all(db, sent_mails, [row], again)


def written_to(db: Connection, /, **whose: str | None) -> set[str]:
    """Everyone who got a mail from this `profile`, `user_id` and perhaps `conversation`."""
    lists = db.scalars(select(sent_mails.c.recipients).filter_by(**whose).distinct())
    return {address for each in lists for address in each}


def thread_of(db: Connection, mail: Incoming, *, for_event: bool = False) -> AnyRow | None:
    """The nearest mail of ours that this one answers, among those that its sender got."""
    query = select(sent_mails).where(sent_mails.c.message_id.in_(ids := mail.ancestors))
    # Locked, so that an erasure of its user waits for the event, and finds it.
    sent = db.execute(query.with_for_update(read=True) if for_event else query)
    sender, is_bounce = lower(mail.sender.address if mail.sender else ""), mail.kind == "bounce"
    theirs = (row for row in sent if sender in row.recipients or (for_event and is_bounce))
    return max(theirs, key=lambda row: ids.index(row.message_id), default=None)


def claim(db: Connection, mailbox: str, holder: str, seconds: float) -> AnyRow | None:
    """Take or renew the lease on watching an inbox. None if another worker has it."""
    now = times.now()
    new = {"id": mailbox, "since": now, "holder": holder, "held_until": 0, "last_uid": 0}
    insert_all(db, mailboxes, [new], _IF_NEW)
    is_free = (mailboxes.c.holder == holder) | (mailboxes.c.held_until < now)
    update = mailboxes.update().where(mailboxes.c.id == mailbox, is_free).returning(mailboxes)
    return db.execute(update, {"holder": holder, "held_until": times.after(seconds)}).first()


def advance(db: Connection, was: AnyRow, uid_validity: int, last_uid: int) -> None:
    """Move an inbox's place, unless another worker has done so meanwhile."""
    update = mailboxes.update().filter_by(
        id=was.id, uid_validity=was.uid_validity, last_uid=was.last_uid
    )
    db.execute(update, {"uid_validity": uid_validity, "last_uid": last_uid})


def announce(
    db: Connection, mailbox: str, mail: Incoming, readers: Sequence[str], account: Account
) -> None:
    """Add the mail's events, once: a unique key decides, which does not change with its UID."""
    key = digest([mailbox, mail.id, *map(mail.header, ("From", "Date", "Subject"))])
    if not db.execute(_NOTE, {"id": key}).rowcount:
        return
    details = mail.summary(account.adds_authentication_results)
    callers = [Caller(profile) for profile in dict.fromkeys(readers)]
    if (sent := thread_of(db, mail, for_event=True)) and sent.profile in readers:
        callers = [Caller(sent.profile, sent.user_id, conversation=sent.conversation)]
        if mail.kind == "bounce":  # no recipient wrote it, so its words stay out of a user's feed
            details = {"bounce": True}
        details["in_reply_to"] = sent.message_id
    for caller in callers:
        events.add(db, "mail_received", caller, mail.id, account_id=account.id, **details)
