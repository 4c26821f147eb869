"""Deleted profiles and users' continuation documents. Workers no longer follow keys' changes."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.drop_table("key_changes")
    op.create_table(
        "deleted_profiles",
        sa.Column("profile", sa.Text, primary_key=True),
        sa.Column("deleted_at", sa.BigInteger, nullable=False),
    )
    # The service moves the files in when it starts, since a migration knows no home.
    op.create_table(
        "continuations",
        sa.Column("user_folder", sa.Text, primary_key=True),
        sa.Column("profile", sa.Text, primary_key=True),
        sa.Column("text", sa.Text, nullable=False),
    )
