"""Users' continuation documents. A user goes by `user_folder`, as in an export's paths."""

import json
from pathlib import Path

from sqlalchemy import Connection, func, select

from toolcrib.db import lock
from toolcrib.db.rows import Rows
from toolcrib.db.tables import continuations


def get(db: Connection, profile: str, folder: str) -> str | None:
    query = select(continuations.c.text).filter_by(profile=profile, user_folder=folder)
    text: str | None = db.scalar(query)
    return text


def get_to_change(db: Connection, profile: str, folder: str) -> str | None:
    lock(db, f"continuation/{profile}/{folder}")
    return get(db, profile, folder)


def size(db: Connection, profile: str, folder: str) -> int:
    length = select(func.length(continuations.c.text))
    return db.scalar(length.filter_by(profile=profile, user_folder=folder)) or 0


def put(db: Connection, profile: str, folder: str, text: str) -> None:
    key = {"profile": profile, "user_folder": folder}
    if not db.execute(continuations.update().filter_by(**key), {"text": text}).rowcount:
        db.execute(continuations.insert(), {**key, "text": text})


def every(db: Connection, folder: str | None = None) -> Rows:
    """One user's documents, or else all."""
    query = select(continuations)
    return db.execute(query.filter_by(user_folder=folder) if folder else query).all()


def erase(db: Connection, folder: str) -> int:
    return db.execute(continuations.delete().filter_by(user_folder=folder)).rowcount


def read_file(path: Path) -> tuple[str, str, str]:
    """The profile, user and text of `<profile>/<user>/continuation.md`. No byte is dropped."""
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data), "backslashreplace")
    return path.parents[1].name, path.parent.name, text
