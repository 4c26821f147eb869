"""On PostgreSQL writes run at once, so no row or number may be one that all of them need."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.drop_index("memories_revision")
    op.create_table(
        "leases",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "owner_homes",
        sa.Column("user_id", sa.Text, primary_key=True),
        sa.Column("profile", sa.Text, primary_key=True),
        sa.Column("home", sa.Text, nullable=False),
    )
    op.add_column("replicas", sa.Column("home", sa.Text))
    op.execute("CREATE TABLE old_counts AS SELECT * FROM call_counts")
    op.drop_table("call_counts")
    op.create_table(
        "call_counts",
        sa.Column("hour", sa.BigInteger, primary_key=True),
        sa.Column("profile", sa.Text, primary_key=True),
        sa.Column("tool", sa.Text, primary_key=True),
        sa.Column("outcome", sa.Text, primary_key=True),
        sa.Column("calls", sa.BigInteger, nullable=False),
        sa.Column("duration_ms", sa.Double, nullable=False),
        sa.Column("writer", sa.Text, primary_key=True, server_default=""),
    )
    op.execute("INSERT INTO call_counts SELECT *, '' FROM old_counts")
    op.drop_table("old_counts")
    op.execute("CREATE INDEX call_counts_apart ON call_counts (hour) WHERE writer <> ''")
    if op.get_bind().dialect.name == "postgresql":
        op.execute(f"CREATE SEQUENCE events_arrival MINVALUE {-(2**62)} OWNED BY events.seq")
        op.execute("ALTER TABLE events ALTER seq SET DEFAULT nextval('events_arrival')")
