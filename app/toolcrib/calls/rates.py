"""A sliding minute for each owner whose profile has a rate limit."""

from sqlalchemy import Connection, func, select

from toolcrib.core import times
from toolcrib.core.caller import Owner, user_folder
from toolcrib.db import lock_owner
from toolcrib.db.tables import rate_hits as hits


def admit(db: Connection, owner: Owner, count: int, limit: int, trial: bool = False) -> float:
    """Count these calls and return 0, or else return the seconds until they would fit.

    With `trial`, nothing is counted.
    """
    lock_owner(db, owner, "rate")
    name = f"{owner.profile}/{user_folder(owner.user)}" if owner.user else owner.profile
    mine, now = hits.c.owner == name, times.now()
    last = db.scalar(select(func.max(hits.c.number)).where(mine)) or 0
    # Hits are numbered, so the one that must be a minute old is found with no counting.
    oldest = last + count - limit
    at = db.scalar(select(hits.c.at).where(mine, hits.c.number == oldest))
    if at is not None and at > now:  # the clock was set back
        db.execute(hits.update().where(mine, hits.c.at > now).values(at=now))
        at = now
    if at is not None and at + times.MINUTE > now:
        return float(at + times.MINUTE - now) / times.SECOND
    new = [{"owner": name, "number": last + n + 1, "at": now} for n in range(count)]
    if not trial:
        db.execute(hits.insert(), new)
    return 0


def forget_old(db: Connection) -> None:
    db.execute(hits.delete().where(hits.c.at < times.now() - times.MINUTE))
