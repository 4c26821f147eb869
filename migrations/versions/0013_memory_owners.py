"""Whose storage limit each version of a memory counts towards."""

import sqlalchemy as sa
from alembic import op

from toolcrib.db.columns import AnyText
from toolcrib.db.rows import digest

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("memory_versions", sa.Column("owner_key", sa.Text))
    writer = sa.column("changed_by", AnyText), sa.column("user_id", AnyText)
    versions = sa.table("memory_versions", *writer, sa.column("call_id"), sa.column("owner_key"))
    db, by_agent = op.get_bind(), versions.c.call_id.is_not(None)
    for profile, user in db.execute(sa.select(*writer).where(by_agent).distinct()).all():
        theirs = versions.update().where(by_agent).filter_by(changed_by=profile, user_id=user)
        db.execute(theirs.values(owner_key=digest([profile, user])))
    op.create_index("memory_versions_owner", "memory_versions", ["owner_key"])
