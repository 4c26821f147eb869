"""What `runtime_info` last told each owner."""

from typing import Any

from sqlalchemy import Connection, select

from toolcrib.core.caller import Owner
from toolcrib.db import insert_all
from toolcrib.db.tables import snapshots


def last(db: Connection, owner: Owner) -> Any:
    return db.scalar(select(snapshots.c.snapshot).filter_by(**_key(owner)))


def keep(db: Connection, owner: Owner, snapshot: dict[str, Any]) -> None:
    replace = "ON CONFLICT (user_id, profile) DO UPDATE SET snapshot = excluded.snapshot"
    insert_all(db, snapshots, [{**_key(owner), "snapshot": snapshot}], replace)


def _key(owner: Owner) -> dict[str, str]:
    return {"profile": owner.profile, "user_id": owner.user or ""}
