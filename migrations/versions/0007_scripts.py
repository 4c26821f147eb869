"""Scripts' calls, paused scripts, and scheduled ones."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("script", sa.Text))
    for index, table, column, *more in [
        ("calls_parent", "calls", "parent_id", "id"),
        ("calls_paused", "calls", "waits_for"),
        ("tasks_keys", "tasks", "key_id"),
        ("tasks_running", "tasks", "call_id"),
    ]:
        op.add_column(table, sa.Column(column, sa.Text))
        only = sa.text(f"{column} IS NOT NULL")
        op.create_index(index, table, [column, *more], sqlite_where=only, postgresql_where=only)
