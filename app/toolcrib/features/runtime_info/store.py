"""What `runtime_info` last told each profile."""

from typing import Any

from sqlalchemy import Connection, select

from toolcrib.db import insert_all
from toolcrib.db.tables import snapshots


def last(db: Connection, profile: str) -> Any:
    return db.scalar(select(snapshots.c.snapshot).where(snapshots.c.profile == profile))


def keep(db: Connection, profile: str, snapshot: dict[str, Any]) -> None:
    replace = "ON CONFLICT (profile) DO UPDATE SET snapshot = excluded.snapshot"
    insert_all(db, snapshots, [{"profile": profile, "snapshot": snapshot}], replace)
