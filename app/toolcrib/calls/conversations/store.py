"""Conversations and their values. A value is kept as a digest, so no text is stored."""

import hashlib
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Self

from sqlalchemy import Connection, bindparam, func, select, true

from toolcrib.calls.record import id_at
from toolcrib.calls.store import unindexed
from toolcrib.core import times
from toolcrib.core.caller import Caller
from toolcrib.db import ids_matching, insert_all, lock
from toolcrib.db.rows import digest
from toolcrib.db.tables import calls, conversations
from toolcrib.db.tables import conversation_values as values

KEPT_VALUES = 50_000
"""For each origin in a conversation. Past that, the least recently seen are forgotten."""

_VALUES_A_ROW = 25
"""Pruning deletes this many values for each row of its limit."""
_RENEW = "ON CONFLICT (conversation, id) DO UPDATE SET place = excluded.place"
_BY_IDS = select(conversations).where(conversations.c.id.in_(bindparam("ids", expanding=True)))
_UNTRACKED_CALL = select(calls.c.id).where(
    calls.c.conversation == bindparam("name"),
    calls.c.id > bindparam("after"),
    unindexed(calls.c.profile) == bindparam("profile"),
    unindexed(calls.c.user_id).is_not_distinct_from(bindparam("user")),
    calls.c.exposes.is_not(False),
)


class Origin(IntEnum):
    SAID = 0
    TRUSTED = 1
    OUTSIDE = 2


class Conversation(NamedTuple):
    id: str
    profile: str
    user: str | None
    name: str

    @classmethod
    def of(cls, caller: Caller) -> Self | None:
        if caller.conversation is None:
            return None
        whose = (caller.profile, caller.user, caller.conversation)
        return cls(digest(whose), *whose)

    def digest(self, origin: Origin, value: str) -> int:
        data = f"{self.id}{origin}{value}".encode(errors="surrogatepass")
        return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), signed=True)


class State(NamedTuple):
    seq: int | None = None
    exposed: bool = False
    used_at: int = 0

    @property
    def is_recent(self) -> bool:
        """Whether `used_at` is near enough for pruning, and need not be written again."""
        return 0 <= times.now() - self.used_at < times.MINUTE


def states(db: Connection, wanted: list[Conversation]) -> dict[Conversation, State]:
    rows = db.execute(_BY_IDS, {"ids": [each.id for each in wanted]})
    stored = {row.id: State(row.seq, row.exposed, row.used_at or 0) for row in rows}
    found = {each: stored.get(each.id, State()) for each in wanted}
    for each, state in found.items():
        if not state.exposed and _has_untracked_call(db, each, state.used_at):
            # No `used_at`, so that the next call stores this before the log is pruned.
            found[each] = State(state.seq, True)
    return found


def _has_untracked_call(db: Connection, conversation: Conversation, since: int) -> bool:
    """Whether the log has a call since then that may have exposed it, with no rule asking."""
    # A little earlier, since workers see a new rule a moment apart.
    bound = {**conversation._asdict(), "after": id_at(since - 2 * times.SECOND)}
    return db.scalar(_UNTRACKED_CALL.limit(1), bound) is not None


def use(db: Connection, conversation: Conversation, exposes: bool) -> int:
    """Note that the conversation goes on, and whether it is exposed from now. Returns its `seq`."""
    lock(db, f"conversation/{conversation.id}")
    state = states(db, [conversation])[conversation]
    row = {"exposed": exposes or state.exposed, "used_at": times.now()}
    # Pruning or an erasure may have changed the row since it was read.
    again = {**row, "exposed": true() if row["exposed"] else conversations.c.exposed}
    update = conversations.update().where(conversations.c.seq == state.seq).values(again)
    if state.seq is not None and db.execute(update).rowcount:
        return state.seq
    new = {**row, "id": conversation.id, "user_id": conversation.user}
    return int(db.execute(conversations.insert().returning(conversations.c.seq), new).scalar_one())


def learn(db: Connection, conversation: Conversation, origin: Origin, ids: Sequence[int]) -> None:
    """Store these digests as the newest of their origin, and drop those past KEPT_VALUES."""
    seq = use(db, conversation, exposes=False)
    same = (values.c.conversation == seq, values.c.origin == int(origin))
    last = db.scalar(select(func.max(values.c.place)).where(*same)) or 0
    rows = [
        {"conversation": seq, "id": id, "origin": int(origin), "place": place}
        for place, id in enumerate(ids, last + 1)
    ]
    insert_all(db, values, rows, _RENEW)
    db.execute(values.delete().where(*same, values.c.place <= last + len(ids) - KEPT_VALUES))


Question = tuple[int, frozenset[int]]


def known(db: Connection, questions: list[Question]) -> dict[Question, set[int]]:
    """For each conversation's `seq` and digests, those that it has."""
    rows = [{"conversation": seq, "id": id} for seq, ids in set(questions) for id in ids]
    parts = (rows[start : start + 5000] for start in range(0, len(rows), 5000))
    found = {id for part in parts for id in ids_matching(db, values, part)}
    return {question: found.intersection(question[1]) for question in questions}


def prune(db: Connection, before: int, limit: int) -> int:
    """Forget idle conversations' values. Each keeps its row, so that it comes back exposed."""
    idle = select(conversations.c.seq).where(conversations.c.used_at < before).limit(limit)
    seqs = db.scalars(idle.with_for_update(skip_locked=True)).all()
    room = limit * _VALUES_A_ROW
    for seq in seqs:
        own = values.c.conversation == seq
        some = select(values.c.id).where(own).limit(room).correlate(None)
        room -= db.execute(values.delete().where(own, values.c.id.in_(some))).rowcount
        update = conversations.update().where(conversations.c.seq == seq).values(exposed=True)
        if not room:
            db.execute(update)
            return limit
        db.execute(update.values(used_at=None))
    return len(seqs)


def erase_user(db: Connection, user: str) -> None:
    """Delete the values of the user's conversations, which have no `user_id` to be found by."""
    theirs = select(conversations.c.seq).where(conversations.c.user_id == user)
    db.execute(theirs.with_for_update()).all()  # to wait for a write that is adding values
    db.execute(values.delete().where(values.c.conversation.in_(theirs)))
