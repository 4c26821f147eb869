"""The audit, approvers' roles, and the size of long arguments in the log."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "audit",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("key_id", sa.Text),
        sa.Column("act", sa.Text, nullable=False),
        sa.Column("target", sa.Text),
        sa.Column("profile", sa.Text),
        sa.Column("user_id", sa.Text),
        sa.Column("details", sa.Text),
    )
    op.create_index("audit_newest", "audit", ["created_at", "seq"])
    op.create_index("audit_user", "audit", ["user_id", "created_at", "seq"])
    op.create_index("audit_target", "audit", ["target"])
    op.add_column("keys", sa.Column("roles", sa.Text))
    op.add_column("calls", sa.Column("long_bytes", sa.BigInteger))
    only = sa.text("long_bytes IS NOT NULL")
    columns = ["profile", "user_id", "long_bytes"]
    op.create_index("calls_long", "calls", columns, sqlite_where=only, postgresql_where=only)
