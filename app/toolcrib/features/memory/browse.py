"""The operator's lists of memories, across scopes and users."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, Table, func, select, tuple_

from toolcrib.core import times
from toolcrib.core.profile import Profile
from toolcrib.db.paging import Page, newest, page_of
from toolcrib.db.rows import cursor_of, read_cursor
from toolcrib.db.tables import memories, memory_scopes
from toolcrib.features.memory.history import view
from toolcrib.features.memory.queries import SHOWN, live
from toolcrib.features.memory.scopes import Scope, scopes_of


@dataclass(frozen=True)
class Within:
    """A filter on scopes: by name, by user, and by a profile that reads them. Each is optional."""

    scope: str | None = None
    user: str | None = None
    profile: Profile | None = None

    def conditions(self, table: Table = memories) -> list[ColumnElement[bool]]:
        found = []
        if self.scope is not None:
            found.append(table.c.scope == self.scope)
        if self.user is not None:
            found.append(table.c.user_id == self.user)
        if profile := self.profile:
            scopes = scopes_of(profile, None)
            if profile.per_user:
                # By name first: only that index is in order for all of the profile's users.
                found.append(table.c.scope.in_(scopes))
                del scopes[profile.id]
                is_shared = (table.c.scope_key + "").in_([scope.key for scope in scopes.values()])
                found.append(
                    is_shared | ((table.c.scope == profile.id) & table.c.user_id.is_not(None))
                )
            else:
                found.append(table.c.scope_key.in_([scope.key for scope in scopes.values()]))
        return found


def scopes(db: Connection, within: Within, limit: int) -> list[Scope]:
    query = select(*memory_scopes.c["scope", "user_id", "folder"])
    return [
        Scope(*row)
        for row in db.execute(query.where(*within.conditions(memory_scopes)).limit(limit))
    ]


def current(db: Connection, within: Within, cursor: str | None, limit: int) -> Page:
    """Live memories, newest first. Folders' passages are listed only if their scope is named."""
    query = select(*SHOWN).where(live(), *within.conditions())
    if within.scope is None:
        query = query.where(memories.c.folder.is_(None))
    return page_of(newest(db, memories, query, cursor, limit), limit, view, cursor_of)


def ended(
    db: Connection, within: Within, holding: str | None, cursor: str | None, limit: int
) -> Page:
    """Deleted and expired memories, the most recently ended first."""
    ends_at, order = memories.c.ends_at, (memories.c.ends_at, memories.c.seq)
    is_over = memories.c.deleted_at.is_not(None) | (ends_at <= times.now())
    query = select(*SHOWN).where(ends_at.is_not(None), is_over)
    for condition in within.conditions():
        # Hidden from the planner, which would otherwise read and sort the whole of a scope.
        query = query.where(condition if within.user else func.coalesce(condition, False))
    if holding is not None:
        query = query.where(memories.c.text.icontains(holding, autoescape=True))
    if cursor is not None:
        query = query.where(tuple_(*order) < tuple(read_cursor(cursor, parts=2)))
    found = db.execute(query.order_by(*(each.desc() for each in order)).limit(limit + 1)).all()
    return page_of(found, limit, view, lambda row: f"{row.ends_at}_{row.seq}")
