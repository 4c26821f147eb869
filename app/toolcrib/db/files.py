"""The files of calls' results. An owner's equal files share their bytes."""

import hashlib
from collections.abc import Sequence

from sqlalchemy import Connection, exists, func, select

from toolcrib.core.caller import Owner
from toolcrib.db.bulk import insert_all
from toolcrib.db.locks import lock
from toolcrib.db.rows import digest
from toolcrib.db.tables import call_files, file_contents

WITH_CONTENT = select(call_files, file_contents.c.data).join(
    file_contents, file_contents.c.id == call_files.c.content_id
)


def save(
    db: Connection, owner: Owner, call_id: str, files: Sequence[tuple[bytes, str, str]]
) -> None:
    """Store a call's files, each given as its bytes, media type and name."""
    lock(db, f"files/{digest(owner)}", shared=True)
    for position, (data, media_type, name) in enumerate(files):
        id = digest(owner) + hashlib.sha256(data).hexdigest()
        content = {"id": id, "size": len(data), "data": data}
        insert_all(db, file_contents, [content], "ON CONFLICT (id) DO NOTHING")
        labels = {"name": name, "media_type": media_type, "content_id": id}
        db.execute(call_files.insert(), {"call_id": call_id, "position": position, **labels})


def delete(db: Connection, call_ids: Sequence[str]) -> int:
    """Delete these calls' files, and the bytes that no other call refers to."""
    theirs = call_files.delete().where(call_files.c.call_id.in_(call_ids))
    ids = db.scalars(theirs.returning(call_files.c.content_id)).all()
    if not ids:
        return 0
    # Or else a call might refer to these bytes just as they go. The id ends in a SHA-256.
    lock(db, *(f"files/{id[:-64]}" for id in ids))
    is_used = exists().where(call_files.c.content_id == file_contents.c.id)
    db.execute(file_contents.delete().where(file_contents.c.id.in_(ids), ~is_used))
    return len(ids)


def stored_bytes(db: Connection, owner: Owner) -> int:
    prefix = digest(owner)
    theirs = (file_contents.c.id > prefix, file_contents.c.id < f"{prefix}g")
    return int(db.scalar(select(func.sum(file_contents.c.size)).where(*theirs)) or 0)
