"""All of one user's data, as a zip archive."""

import asyncio
import re
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

from toolcrib.core import times
from toolcrib.core.jsontext import dumps
from toolcrib.db import Database
from toolcrib.ops.users import store
from toolcrib.service import Service
from toolcrib.toolkit.builtin import BuiltinTool

_CREDENTIALS = {"oauth_secrets"}


async def export_user(service: Service, user: str, target: IO[bytes]) -> None:
    await service.pipeline.log.caught_up()
    with ZipFile(target, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.writestr("user.json", dumps({"user": user, "exported_at": times.iso(times.now())}))
        await asyncio.to_thread(_add_rows, service.db, user, archive)
        for tool in service.parts(BuiltinTool):
            await tool.export_user(user, archive)


def _add_rows(database: Database, user: str, archive: ZipFile) -> None:
    with database.snapshot() as db:
        for table in sorted(store.TABLES.keys() - _CREDENTIALS):
            with archive.open(f"tables/{table}.jsonl", "w", force_zip64=True) as lines:
                for row in store.rows(db, table, user):
                    lines.write(f"{dumps(_readable(row))}\n".encode())
        for file in store.files_of_calls(db, user):
            name = re.sub(r"[^\w.-]", "_", file.name)[-100:]
            archive.writestr(f"calls/{file.call_id}/{file.position}-{name}", file.data)


def _readable(row: dict[str, Any]) -> dict[str, Any]:
    """Times in ISO 8601. Bytes are vectors and hashes, which are derived from the rest."""
    return {
        name: times.iso(value) if isinstance(value, int) and f"_{name}".endswith("_at") else value
        for name, value in row.items()
        if not isinstance(value, bytes)
    }
