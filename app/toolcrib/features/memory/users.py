"""A user's memories, for the export and the erasure of that user."""

from zipfile import ZipFile

from toolcrib.db import Database
from toolcrib.db.columns import json_text
from toolcrib.features.memory import browse, store
from toolcrib.features.memory.erasure import merge_words

_BATCH = 200


def export(database: Database, user: str, archive: ZipFile) -> None:
    """Add the user's memories to the archive, as a vault that can be imported."""
    with database.snapshot() as db:
        if browse.scopes(db, browse.Within(user=user), limit=1):
            with archive.open("memory/vault.jsonl", "w", force_zip64=True) as file:
                for line in store.export(db, user):
                    file.write(f"{json_text(line)}\n".encode())


async def erase(db: Database, user: str) -> int:
    """Delete the user's memories with their vectors and indexed words. Returns how many."""
    count = 0
    while scopes := await db.read(browse.scopes, browse.Within(user=user), _BATCH):
        count += await db.write(store.remove_scopes, [scope.key for scope in scopes], _BATCH)
    if count:
        await merge_words(db)
    return count
