"""Reading the events feed, with a wait for what is new."""

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from toolcrib.calls.events import store
from toolcrib.core.caller import Owner
from toolcrib.db import Connection, Database, Watcher
from toolcrib.db.paging import Page, read_cursor
from toolcrib.db.rows import Rows


class _Poll(NamedTuple):
    owner: Owner
    after: int


class Feed:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._arrivals = Watcher(db, self._with_news)
        self._checked: dict[_Poll, int] = {}
        """How far the feed has been searched for each poll that still waits."""

    async def page(
        self,
        owner: Owner,
        cursor: str | None,
        limit: int,
        wait: Callable[[Awaitable[object]], Awaitable[bool]] | None,
    ) -> Page:
        """The events after the cursor. If there are none, `wait` is given their arrival."""
        (after,) = read_cursor(cursor or "0", parts=1)

        def read(db: Connection) -> tuple[int, Rows]:
            return store.latest(db), store.after(db, after, limit, owner)

        latest, rows = await self._db.read(read)
        if not rows and wait and await wait(self._arrivals.until(_Poll(owner, max(latest, after)))):
            _, rows = await self._db.read(read)
        return Page([store.view(row) for row in rows], str(rows[-1].seq if rows else after))

    def _with_news(self, db: Connection, waiting: Mapping[_Poll, int]) -> dict[_Poll, int]:
        """The polls that have a new event. One query serves them all, however many wait."""
        since = min(self._checked.get(poll, poll.after) for poll in waiting)
        newest = store.newest_of_each(db, since)
        woken = {poll: n for poll, n in waiting.items() if newest.get(poll.owner, 0) > poll.after}
        self._checked = dict.fromkeys(waiting.keys() - woken, max(newest.values(), default=since))
        return woken
