"""Running totals for rules, and each mount's tools as they were last seen."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "totals",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("called", sa.Text, primary_key=True),
        sa.Column("judged_as", sa.Text, primary_key=True),
        sa.Column("at", sa.BigInteger, primary_key=True),
        sa.Column("before", sa.Text, nullable=False),
        sa.Column("after", sa.Text, nullable=False),
        sa.Column("is_last", sa.Boolean, nullable=False),
        sa.Column("user_id", sa.Text),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
    )
    for name, columns, unique, only in [
        ("totals_last", ["key", "called", "judged_as"], True, sa.text("is_last")),
        ("totals_user", ["user_id"], False, sa.text("user_id IS NOT NULL")),
    ]:
        op.create_index(
            name, "totals", columns, unique=unique, sqlite_where=only, postgresql_where=only
        )
    op.create_index("totals_expiry", "totals", ["expires_at"])
    op.create_table(
        "seen_tools",
        sa.Column("mount", sa.Text, primary_key=True),
        sa.Column("tools", sa.Text, nullable=False),
        sa.Column("before", sa.Text),
        sa.Column("changed_at", sa.BigInteger),
    )
