"""The first format."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def only(condition: str) -> dict[str, Any]:
    return {"sqlite_where": sa.text(condition), "postgresql_where": sa.text(condition)}


def upgrade() -> None:
    op.create_table(
        "keys",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "sessions",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("key_digest", sa.Text, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "calls",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("profile", sa.Text, nullable=False),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("ok", sa.Boolean),
        sa.Column("denied", sa.Boolean, nullable=False),
        sa.Column("arguments", sa.Text),
        sa.Column("result", sa.Text),
        sa.Column("repairs", sa.Text),
        sa.Column("burst_tick", sa.BigInteger),
        sa.Column("started_at", sa.BigInteger, nullable=False),
        sa.Column("duration_ms", sa.Double),
        sa.Column("due_at", sa.BigInteger),
        sa.Column("key", sa.Text),
        sa.Column("key_index", sa.Integer),
        sa.Column("key_count", sa.Integer),
        sa.Column("fingerprint", sa.Text),
        sa.Column("held_until", sa.BigInteger),
        sa.Column("repeats", sa.Text),
        sa.Column("decided_by", sa.Text),
        sa.Column("decided_at", sa.BigInteger),
        sa.Column("original", sa.Text),
        sa.Index("calls_due", "state", "due_at", **only("due_at IS NOT NULL")),
        sa.Index("calls_failed", "id", **only("NOT ok")),
        sa.Index(
            "calls_key", "profile", "key", "key_index", unique=True, **only("key IS NOT NULL")
        ),
        sa.Index("calls_profile", "profile", "id", "tool", "ok"),
        sa.Index("calls_tool", "tool", "id", "profile", "ok"),
    )
    op.create_table(
        "call_counts",
        sa.Column("hour", sa.BigInteger, primary_key=True),
        sa.Column("profile", sa.Text, primary_key=True),
        sa.Column("tool", sa.Text, primary_key=True),
        sa.Column("outcome", sa.Text, primary_key=True),
        sa.Column("calls", sa.BigInteger, nullable=False),
        sa.Column("duration_ms", sa.Double, nullable=False),
    )
    op.create_table(
        "rate_hits",
        sa.Column("profile", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "snapshots",
        sa.Column("profile", sa.Text, primary_key=True),
        sa.Column("snapshot", sa.Text, nullable=False),
    )
    op.create_table(
        "tasks",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("profile", sa.Text, nullable=False),
        sa.Column("sender", sa.Text),
        sa.Column("task", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("result", sa.Text),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("max_attempts", sa.Integer),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("done_at", sa.BigInteger),
        sa.Column("acked_at", sa.BigInteger),
        sa.Column("lease_expires_at", sa.BigInteger),
        sa.Column("original", sa.Text),
        sa.Index("tasks_id", "id", unique=True),
        sa.Index("tasks_leases", "lease_expires_at", **only("lease_expires_at IS NOT NULL")),
        sa.Index("tasks_queue", "profile", "status", "created_at", "seq"),
        sa.Index("tasks_sent", "sender", "status", "created_at", "seq"),
    )
    op.create_table(
        "messages",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("sender", sa.Text, nullable=False),
        sa.Column("type", sa.Text, nullable=False),
        sa.Column("priority", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("needs_approval", sa.Boolean, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("original", sa.Text),
        sa.Index("messages_id", "id", unique=True),
        sa.Index("messages_newest", "created_at", "seq"),
        sa.Index("messages_status", "status", "created_at", "seq"),
    )
    op.create_table(
        "replies",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("profile", sa.Text, nullable=False),
        sa.Column("message_id", sa.Text),
        sa.Column("body", sa.Text),
        sa.Column("approved", sa.Boolean),
        sa.Column("call_id", sa.Text),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Index("replies_message", "message_id"),
        sa.Index("replies_profile", "profile", "seq"),
    )
    op.create_table(
        "notices",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("due_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "memory_versions",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("line", sa.Text, nullable=False),
        sa.Index("memory_versions_id", "id", "version", "digest", unique=True),
    )
    op.create_table(
        "memories",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("scope", sa.Text, nullable=False),
        sa.Column("category", sa.Text, nullable=False),
        sa.Column("tags", sa.Text, nullable=False),
        sa.Column("tier", sa.Text, nullable=False),
        sa.Column("topic_id", sa.Text),
        sa.Column("source", sa.Text),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("updated_at", sa.BigInteger),
        sa.Column("deleted_at", sa.BigInteger),
        sa.Column("erased", sa.Boolean, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("terms", sa.Text, nullable=False),
        sa.Index(
            "memories_deleted", "scope", "created_at", "seq", **only("deleted_at IS NOT NULL")
        ),
        sa.Index("memories_digest", "digest"),
        sa.Index("memories_id", "id", unique=True),
        sa.Index("memories_newest", "scope", "created_at", "seq"),
        sa.Index("memories_revision", "revision", unique=True),
        sa.Index("memories_topic", "topic_id", **only("topic_id IS NOT NULL")),
    )
    op.create_table(
        "vectors",
        sa.Column("stamp", SERIAL, primary_key=True),
        sa.Column("seq", sa.BigInteger, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.Index("vectors_seq", "seq", unique=True),
        sqlite_autoincrement=True,
    )
    if op.get_bind().dialect.name == "sqlite":
        op.execute(
            "CREATE VIRTUAL TABLE memory_words USING fts5"
            "(terms, content=memories, content_rowid=seq, tokenize=ascii)"
        )
    else:
        op.execute("CREATE INDEX memory_words ON memories USING gin (string_to_array(terms, ' '))")
