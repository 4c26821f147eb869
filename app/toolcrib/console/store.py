"""The console's sessions, and the queries that only it needs."""

import asyncio
import json
import secrets
from typing import Any

from sqlalchemy import Connection, Text, func, select, type_coerce

from toolcrib.auth.identity import ANY_APPROVER, USER, Identity
from toolcrib.auth.keys import hashed
from toolcrib.calls.list_store import LISTED
from toolcrib.calls.record import HELD
from toolcrib.calls.store import records, unindexed
from toolcrib.core import times
from toolcrib.core.caller import Caller
from toolcrib.db import Database
from toolcrib.db.tables import call_counts, calls, keys, sessions


def begin_session(db: Connection, key_digest: str, seconds: int) -> str:
    """Returns its cookie. As with keys, only the hash of that is kept."""
    db.execute(sessions.delete().where(sessions.c.expires_at < times.now()))
    cookie = secrets.token_urlsafe(32)
    row = {"digest": hashed(cookie), "key_digest": key_digest, "expires_at": times.after(seconds)}
    db.execute(sessions.insert(), row)
    return cookie


def session_key(db: Connection, cookie: str) -> str | None:
    """The hash of the key that logged in."""
    live = (sessions.c.digest == hashed(cookie), sessions.c.expires_at > times.now())
    return db.scalars(select(sessions.c.key_digest).where(*live)).first()


def end_session(db: Connection, cookie: str) -> None:
    db.execute(sessions.delete().where(sessions.c.digest == hashed(cookie)))


async def count_held(database: Database, by: Identity) -> int:
    """The held calls that wait for this person's approval."""
    held = [calls.c.state == HELD, calls.c.due_at > times.now()]
    held += [] if by.profiles is None else [unindexed(calls.c.profile).in_(by.profiles)]
    text = func.coalesce(type_coerce(calls.c.approval, Text), "")
    is_anyones = ~text.contains('"by":') | text.contains(f'"by":["{ANY_APPROVER}"]')
    anyones = select(func.count()).where(*held, is_anyones)
    others = select(text).where(*held, ~is_anyones, ~text.contains(f'"by":["{USER}"]'))
    count, named = await database.read(
        lambda db: (db.scalars(anyones).one(), db.scalars(others).all())
    )
    awaited = ({*each["by"]} - {*each.get("approved", ())} for each in map(json.loads, named))
    return count + await asyncio.to_thread(lambda: sum(bool(by.acts_as(each)) for each in awaited))


def key_label(db: Connection, key_id: str | None) -> str | None:
    key = db.execute(select(keys.c.label, keys.c.name).where(keys.c.id == key_id)).first()
    return (key.label or key.name) if key else None


def conversations(db: Connection, user: str, limit: int) -> list[dict[str, Any]]:
    """The user's latest conversations, each with its number of calls."""
    names, last = (calls.c.profile, calls.c.conversation), func.max(calls.c.started_at)
    query = select(*names, func.count().label("calls"), last.label("last"))
    query = query.where(calls.c.user_id == user, unindexed(calls.c.conversation).is_not(None))
    rows = db.execute(query.group_by(*names).order_by(last.desc()).limit(limit))
    return [{**row._asdict(), "last": times.iso(row.last)} for row in rows]


def first_exposure(db: Connection, caller: Caller) -> dict[str, Any] | None:
    """The first call to run that exposed the conversation, or of which that was not tracked."""
    ran_at = func.coalesce(calls.c.decided_at, calls.c.started_at)
    query = LISTED.where(
        calls.c.conversation == caller.conversation,
        unindexed(calls.c.profile) == caller.profile,
        unindexed(calls.c.user_id).is_not_distinct_from(caller.user),
        calls.c.exposes.is_not(False),
    )
    first = records(db.execute(query.order_by(ran_at).limit(1)))
    return first[0].view(listed=True) if first else None


def outcomes(db: Connection, since: int) -> list[tuple[int, str, int]]:
    """The number of calls by hour and outcome."""
    group = (call_counts.c.hour, call_counts.c.outcome)
    query = select(*group, func.sum(call_counts.c.calls)).where(call_counts.c.hour >= since)
    return [(hour, outcome, int(n)) for hour, outcome, n in db.execute(query.group_by(*group))]
