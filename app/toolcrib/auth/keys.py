"""API keys. Only a key's hash is kept."""

import hashlib
import secrets
from typing import Any, Literal

from sqlalchemy import Connection, select

from toolcrib.core import times
from toolcrib.db.rows import AnyRow, Rows
from toolcrib.db.tables import keys

Kind = Literal["profile", "operator", "metrics"]


def generate() -> str:
    return f"tc_{secrets.token_hex(4)}_{secrets.token_urlsafe(32)}"


def hashed(key: str) -> str:
    # Keys are long and random, so a slow hash would add nothing.
    return hashlib.sha256(key.encode()).hexdigest()


def create(db: Connection, kind: Kind, name: str) -> dict[str, Any]:
    """The only time that the key itself is seen."""
    key = generate()
    values = {"id": key.split("_")[1], "kind": kind, "name": name, "created_at": times.now()}
    row = db.execute(keys.insert().values(digest=hashed(key), **values).returning(keys)).one()
    return {**view(row), "key": key}


def revoke(db: Connection, key_id: str) -> bool:
    return db.execute(keys.delete().where(keys.c.id == key_id)).rowcount > 0


def every(db: Connection) -> Rows:
    return db.execute(select(keys).order_by(keys.c.created_at.desc())).all()


def view(row: AnyRow) -> dict[str, Any]:
    return {
        "id": row.id,
        "kind": row.kind,
        "name": row.name,
        "created_at": times.iso(row.created_at),
    }
