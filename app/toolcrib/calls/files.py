"""The files of calls' results. They are kept apart from the log's rows, and go with them."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from toolcrib.db.tables import call_files
from toolcrib.toolkit.result import File


def save(db: Connection, call_id: str, files: Sequence[File]) -> None:
    rows = [{"call_id": call_id, "position": at, **vars(file)} for at, file in enumerate(files)]
    db.execute(call_files.insert(), rows)


def load(db: Connection, call_id: str) -> list[File]:
    query = select(call_files).where(call_files.c.call_id == call_id).order_by("position")
    return [File(row.data, row.media_type, row.name) for row in db.execute(query)]
