"""Erasing a user: keys, log text, files and rows. `auth.erasures` guards calls under way."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterable
from typing import Any

from toolcrib.auth import erasures
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.db import dump
from toolcrib.db.wal import empty_wal
from toolcrib.features.continuation.tool import ContinuationUpdateTool
from toolcrib.ops.backup.contents import old_copies
from toolcrib.ops.users import store
from toolcrib.service import Service
from toolcrib.toolkit.builtin import BuiltinTool

log = logging.getLogger(__name__)


async def erase_user(service: Service, user: str) -> dict[str, Any]:
    """Returns how many rows of each table were erased, and where the user's text may remain."""
    db = service.db
    await service.pipeline.log.caught_up()
    shared = await _shared_places(service, user)
    # Also for an id that is not listed yet, since its first call may be under way.
    rows = await _erase(service, user, await db.write(erasures.begin, user))
    copies = [str(path) for path in await asyncio.to_thread(old_copies, service.home)]
    copies += [f"the schema {name}" for name in await db.read(dump.schemas_set_aside)]
    if not rows:
        older = f" Older copies may hold one: {', '.join(copies)}." if copies else ""
        message = f"No user has that id. Ids are exact: GET /operator/users lists them.{older}"
        raise RequestError(404, "NOT_FOUND", message)
    return {"status": "erased", "rows": rows, "shared": shared, "copies": copies}


async def _shared_places(service: Service, user: str) -> list[dict[str, Any]]:
    """Where the user's logged calls wrote, beyond what is theirs alone."""
    found: Counter[tuple[str, str, str]] = Counter()
    for profile, tool, scope, count in await service.db.read(store.shared_scopes, user):
        found[profile, tool, f"the memory scope {scope}"] += count
    for profile, receiver, count in await service.db.read(store.tasks_for_others, user):
        found[profile, "task_inbox", f"the calls of {receiver}, which got the task"] += count
    for profile, tool, action, count in await service.db.read(store.calls_that_ran, user):
        if place := _place(service, profile, tool, action):
            found[profile, tool, place] += count
    return [
        {"profile": profile, "tool": tool, "place": place, "calls": count}
        for (profile, tool, place), count in sorted(found.items())
    ]


def _place(service: Service, profile_id: str, name: str, action_name: str) -> str | None:
    """Where such a call may leave text that an erasure does not reach, memories apart."""
    tool, entry = service.registry.find(name), service.profiles.entries().get(profile_id)
    action = tool.actions.get(action_name) if tool else None
    if action and (action.effect == "read" or action.read_only):
        return None
    if not (isinstance(tool, BuiltinTool) and tool.keeps_data):
        return "outside Toolcrib"
    if action and action.effect == "write":  # rows, which name their user
        return None
    profile = entry.profile if entry else None
    is_per_user = profile is not None and profile.per_user
    if isinstance(tool, ContinuationUpdateTool):
        return None if is_per_user else "the profile's continuation document"
    folders = [f"the folder {each}" for each in profile.workspace.write] if profile else []
    return " or ".join(folders if is_per_user else ["the profile's workspace", *folders])


async def erase_due(service: Service) -> None:
    """Finish the erasures that a crash interrupted, or that a call outlasted."""
    db = service.db
    while await db.read(erasures.any_due) and (due := await db.write(erasures.take_due)):
        await _erase(service, *due)


async def _erase(service: Service, user: str, lease: int) -> dict[str, int]:
    # First what would let the user, or an approver, start more work.
    erased = await _erase_rows(service, user, ["keys", "oauth_secrets", "calls"])
    await service.keyring.refresh()
    for tool in service.parts(BuiltinTool):
        try:
            erased += Counter(await tool.erase_user(user))
        except (OSError, ToolError) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
            message = f"{tool.name} could not erase a user's data: {cause}. It is tried again."
            raise RequestError(503, "UNAVAILABLE", message, erasures.RETRY_SECONDS) from None
    # A schedule may fire between two tables, so go on until a pass finds nothing.
    while found := await _erase_rows(service, user, store.TABLES):
        erased += found
    await service.db.write(erasures.end, user, lease)
    if not await empty_wal(service.db):
        log.warning("A reader kept an erased user's pages in SQLite's WAL. Erase the user again.")
    return dict(erased)


async def _erase_rows(service: Service, user: str, tables: Iterable[str]) -> Counter[str]:
    erased: Counter[str] = Counter()
    for table in tables:
        while count := await service.db.write(store.erase, table, user):
            erased[table] += count
    return erased
