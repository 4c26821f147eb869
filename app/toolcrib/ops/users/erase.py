"""Erasing a user: keys, log text, files and rows. `auth.erasures` guards calls under way."""

import logging
from collections import Counter
from collections.abc import Iterable

from toolcrib.auth import erasures
from toolcrib.core.errors import RequestError, ToolError
from toolcrib.db.wal import empty_wal
from toolcrib.ops.users import store
from toolcrib.service import Service
from toolcrib.toolkit.builtin import BuiltinTool

log = logging.getLogger(__name__)


async def erase_user(service: Service, user: str) -> dict[str, int]:
    """Returns how many rows of each table were erased."""
    await service.pipeline.log.caught_up()
    return await _erase(service, user, await service.db.write(erasures.begin, user))


async def erase_due(service: Service) -> None:
    """Finish the erasures that a crash interrupted, or that a call outlasted."""
    db = service.db
    while await db.read(erasures.any_due) and (due := await db.write(erasures.take_due)):
        await _erase(service, *due)


async def _erase(service: Service, user: str, turn: int) -> dict[str, int]:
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
    await service.db.write(erasures.end, user, turn)
    if not await empty_wal(service.db):
        log.warning("A reader kept an erased user's pages in SQLite's WAL. Erase the user again.")
    return dict(erased)


async def _erase_rows(service: Service, user: str, tables: Iterable[str]) -> Counter[str]:
    erased: Counter[str] = Counter()
    for table in tables:
        while count := await service.db.write(store.erase, table, user):
            erased[table] += count
    return erased
