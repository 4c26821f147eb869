"""What `runtime_info` last told each profile."""

from typing import Any

from sqlalchemy import Connection, select

from toolcrib.db.tables import snapshots
from toolcrib.stores.rows import upsert


def last(db: Connection, profile: str) -> Any:
    return db.scalar(select(snapshots.c.snapshot).where(snapshots.c.profile == profile))


def keep(db: Connection, profile: str, snapshot: dict[str, Any]) -> None:
    insert = upsert(db, snapshots).values(profile=profile, snapshot=snapshot)
    db.execute(
        insert.on_conflict_do_update(index_elements=["profile"], set_={"snapshot": snapshot})
    )
