"""Groups, and the encrypted store of secrets."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    for table in ("keys", "calls", "tasks", "messages", "memories", "memory_scopes"):
        op.add_column(table, sa.Column("group_id", sa.Text))
        _index_where_set(f"{table}_group", table, "group_id", *(["id"] if table == "calls" else []))
    op.create_table(
        "secrets",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text),
        sa.Column("value", sa.Text, nullable=False),
        sa.Column("used_at", sa.BigInteger),
        sa.Column("expires_at", sa.BigInteger),
    )
    op.create_index("secrets_user", "secrets", ["user_id"])
    _index_where_set("secrets_expiry", "secrets", "expires_at")
    op.create_table(
        "secret_key",
        sa.Column("fingerprint", sa.Text, primary_key=True),
        sa.Column("revision", sa.Text, nullable=False),
    )


def _index_where_set(name: str, table: str, *columns: str) -> None:
    only = sa.text(f"{columns[0]} IS NOT NULL")
    op.create_index(name, table, list(columns), sqlite_where=only, postgresql_where=only)
