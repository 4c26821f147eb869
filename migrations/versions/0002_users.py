"""Users and conversations, and what is kept for each."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def only(condition: str) -> dict[str, Any]:
    return {"sqlite_where": sa.text(condition), "postgresql_where": sa.text(condition)}


def add_columns(table: str, kind: Any, *names: str) -> None:
    for name in names:
        op.add_column(table, sa.Column(name, kind))


def upgrade() -> None:
    for step in (keys, calls, approvals, tasks, inbox, events, memories, gateway):
        step()


def keys() -> None:
    """Users, their keys, approvers' keys and OAuth grants."""
    add_columns("keys", sa.Text, "user_id", "profiles", "label")
    add_columns("keys", sa.BigInteger, "expires_at", "last_used_at")
    add_columns("keys", sa.Text, "parent", "grant_id")
    op.create_index("keys_digest", "keys", ["digest"], unique=True)
    op.create_index("keys_newest", "keys", ["created_at", "id"])
    op.create_index("keys_user", "keys", ["user_id"])
    op.create_index("keys_expiry", "keys", ["expires_at"], **only("expires_at IS NOT NULL"))
    op.create_index("keys_grant", "keys", ["grant_id"], **only("grant_id IS NOT NULL"))
    op.create_table(
        "key_changes",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sqlite_autoincrement=True,
    )
    by_bytes = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "users",
        sa.Column("user_id", by_bytes, primary_key=True),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("last_seen_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "erasures",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("started_at", sa.BigInteger, nullable=False),
        sa.Column("ended_at", sa.BigInteger),
        sa.Column("pending", sa.Text),
        sa.Column("due_at", sa.BigInteger),
        sa.Index("erasures_due", "due_at", **only("due_at IS NOT NULL")),
    )
    op.create_table(
        "oauth_clients",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("details", sa.Text, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
        sa.Index("oauth_clients_expiry", "expires_at"),
    )
    op.create_table(
        "oauth_secrets",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("grant_id", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text),
        sa.Column("details", sa.Text, nullable=False),
        sa.Column("used_at", sa.BigInteger),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
        sa.Index("oauth_secrets_grant", "grant_id"),
        sa.Index("oauth_secrets_user", "user_id"),
        sa.Index("oauth_secrets_expiry", "expires_at"),
    )


def calls() -> None:
    """Who made each call, and its files."""
    add_columns("calls", sa.Text, "user_id")
    op.add_column("calls", sa.Column("owner", sa.Text, nullable=False, server_default=""))
    add_columns("calls", sa.Text, "conversation", "key_id", "claims", "trace_id", "span_id")
    add_columns("calls", sa.Text, "files", "structured")
    op.drop_index("calls_key", "calls")
    key = ["profile", "owner", "key", "key_index"]
    op.create_index("calls_key", "calls", key, unique=True, **only("key IS NOT NULL"))
    op.create_index("calls_user", "calls", ["user_id", "id"], **only("user_id IS NOT NULL"))
    op.create_index(
        "calls_conversation", "calls", ["conversation", "id"], **only("conversation IS NOT NULL")
    )
    op.create_table(
        "call_files",
        sa.Column("call_id", sa.Text, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("media_type", sa.Text, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.alter_column("rate_hits", "profile", new_column_name="owner")
    op.create_table(
        "clock",
        sa.Column("read_at", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("lag", sa.BigInteger, nullable=False),
        sa.Column("jumped_at", sa.BigInteger, nullable=False),
    )


def approvals() -> None:
    """Why a call was held, and what each conversation has seen."""
    add_columns("calls", sa.Text, "ruling")
    add_columns("calls", sa.Boolean, "exposes")
    add_columns("calls", sa.Text, "approval")
    held = ["profile", "user_id", "state", "fingerprint", "due_at"]
    is_held = only("held_until IS NOT NULL AND due_at IS NOT NULL")
    op.create_index("calls_held", "calls", held, **is_held)
    op.create_table(
        "conversations",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text),
        sa.Column("exposed", sa.Boolean, nullable=False),
        sa.Column("used_at", sa.BigInteger),
    )
    op.create_index("conversations_id", "conversations", ["id"], unique=True)
    for name, column in [("conversations_user", "user_id"), ("conversations_used", "used_at")]:
        op.create_index(name, "conversations", [column], **only(f"{column} IS NOT NULL"))
    op.create_table(
        "conversation_values",
        sa.Column("conversation", sa.BigInteger, primary_key=True),
        sa.Column("id", sa.BigInteger, primary_key=True),
        sa.Column("origin", sa.Integer, nullable=False),
        sa.Column("place", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    oldest = ["conversation", "origin", "place"]
    op.create_index("conversation_values_oldest", "conversation_values", oldest)


def tasks() -> None:
    """Users' tasks and runtime_info snapshots, and schedules."""
    add_columns("tasks", sa.Text, "user_id", "conversation")
    add_columns("tasks", sa.BigInteger, "due_at")
    add_columns("tasks", sa.Text, "repeat", "timezone", "schedule_id")
    queue = ["status", "created_at", "seq"]
    op.create_index("tasks_user", "tasks", ["user_id", "profile", *queue])
    op.create_index(
        "tasks_user_sent", "tasks", ["user_id", "sender", *queue], **only("user_id IS NOT NULL")
    )
    op.create_index("tasks_due", "tasks", ["due_at"], **only("due_at IS NOT NULL"))
    op.create_index(
        "tasks_firings", "tasks", ["schedule_id", "status"], **only("schedule_id IS NOT NULL")
    )
    # Tasks that were imported as `Pending`, or for `Scout`, were never handed out.
    op.execute("""
        UPDATE tasks SET status = lower(trim(status)), profile = lower(trim(profile))
        WHERE status || profile <> lower(trim(status) || trim(profile))""")
    op.create_table(
        "user_snapshots",
        sa.Column("user_id", sa.Text, primary_key=True),
        sa.Column("profile", sa.Text, primary_key=True),
        sa.Column("snapshot", sa.Text, nullable=False),
    )
    op.execute("INSERT INTO user_snapshots SELECT '', profile, snapshot FROM snapshots")
    op.drop_table("snapshots")
    op.rename_table("user_snapshots", "snapshots")


def inbox() -> None:
    """Users' messages and replies."""
    add_columns("replies", sa.Text, "user_id")
    add_columns("messages", sa.Text, "user_id", "conversation")
    add_columns("messages", sa.Boolean, "approved")
    op.execute("""
        UPDATE messages SET approved = (
            SELECT approved FROM replies WHERE message_id = messages.id AND approved IS NOT NULL
            ORDER BY seq DESC LIMIT 1)
        WHERE status = 'replied'""")
    of_users = only("user_id IS NOT NULL")
    op.create_index("replies_user", "replies", ["user_id", "profile", "seq"], **of_users)
    op.create_index("messages_user", "messages", ["user_id", "created_at", "seq"], **of_users)
    undecided = "needs_approval AND approved IS NULL AND status IN ('read', 'replied')"
    waiting = only(f"status = 'unread' OR ({undecided})")
    op.create_index("messages_waiting", "messages", ["created_at", "seq"], **waiting)


def events() -> None:
    """The feed, the webhook's place in it, and the replicas that run."""
    op.create_table(
        "replicas",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("digests", sa.Text, nullable=False),
        sa.Column("seen_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "events",
        sa.Column("seq", SERIAL, primary_key=True, autoincrement=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("profile", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text),
        sa.Column("conversation", sa.Text),
        sa.Column("details", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
    )
    op.create_index("events_profile", "events", ["profile", "seq"])
    op.create_index(
        "events_user", "events", ["user_id", "profile", "seq"], **only("user_id IS NOT NULL")
    )
    op.create_table(
        "webhook_cursor", sa.Column("after", sa.BigInteger, primary_key=True, autoincrement=False)
    )
    add_columns("notices", sa.Text, "user_id")


def memories() -> None:
    """Users' memories, expiry, authors, and folders."""
    add_columns("memory_versions", sa.Text, "user_id", "changed_by", "call_id")
    op.add_column("memories", sa.Column("scope_key", sa.Text, nullable=False, server_default=""))
    add_columns("memories", sa.Text, "user_id", "folder", "thread")
    add_columns("memories", sa.BigInteger, "expires_at", "ends_at")
    add_columns("memories", sa.Text, "embedded_by")
    op.create_table(
        "memory_scopes",
        sa.Column("scope_key", sa.Text, primary_key=True),
        sa.Column("scope", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text),
        sa.Column("folder", sa.Text),
        sa.Column("epoch", sa.Text, nullable=False),
        sa.Index("memory_scopes_name", "scope"),
        sa.Index("memory_scopes_user", "user_id", **only("user_id IS NOT NULL")),
    )
    op.create_table(
        "memory_files",
        sa.Column("scope_key", sa.Text, primary_key=True),
        sa.Column("path", sa.Text, primary_key=True),
        sa.Column("stamp", sa.Text),
        sa.Column("passages", sa.Integer, nullable=False),
        sa.Column("error", sa.Text),
    )
    for name in ("deleted", "digest", "topic"):
        op.drop_index(f"memories_{name}", "memories")
    index_memories_anew()
    op.create_index(
        "memory_versions_user", "memory_versions", ["user_id"], **only("user_id IS NOT NULL")
    )
    for name, columns, condition in [
        ("changes", "scope_key revision", None),
        ("in_scope", "scope_key created_at seq", None),
        ("written", "created_at seq", "folder IS NULL"),
        ("user", "user_id created_at seq", "user_id IS NOT NULL"),
        ("ended", "ends_at seq", "ends_at IS NOT NULL"),
        ("embedded", "embedded_by revision", None),
        ("digest", "digest scope_key", None),
        ("topic", "topic_id scope_key", "topic_id IS NOT NULL"),
    ]:
        partial = only(condition) if condition else {}
        op.create_index(f"memories_{name}", "memories", columns.split(), **partial)


def index_memories_anew() -> None:
    """Keys and terms must be those that the running code makes, so they come from it."""
    from toolcrib.db.columns import AnyText
    from toolcrib.features.memory import keyword
    from toolcrib.features.memory.scopes import Scope

    db, last = op.get_bind(), -1
    page = sa.text(
        "SELECT seq, scope, text, deleted_at FROM memories"
        " WHERE seq > :last ORDER BY seq LIMIT 1000"
    ).columns(scope=AnyText, text=AnyText)
    update = sa.text("UPDATE memories SET scope_key = :key, terms = :terms WHERE seq = :seq")
    while rows := db.execute(page, {"last": last}).all():
        values = []
        for last, scope, text, deleted_at in rows:
            key = Scope(scope).key
            terms = keyword.in_scope(key, keyword.terms_of(text)) if deleted_at is None else ""
            values.append({"seq": last, "key": key, "terms": terms})
        db.execute(update, values)
    if db.dialect.name == "sqlite":
        op.execute("INSERT INTO memory_words (memory_words) VALUES ('rebuild')")
    op.execute(
        "INSERT INTO memory_scopes (scope_key, scope, epoch)"
        " SELECT DISTINCT scope_key, scope, '' FROM memories"
    )
    # A long text now has a vector for each part.
    op.execute(
        "DELETE FROM vectors WHERE seq IN (SELECT seq FROM memories WHERE length(text) > 800)"
    )
    op.execute(
        """UPDATE memories SET ends_at = deleted_at, embedded_by = CASE WHEN deleted_at IS NULL THEN
        coalesce((SELECT model FROM vectors v WHERE v.seq = memories.seq
                  AND v.digest = memories.digest), '') END"""
    )


def gateway() -> None:
    """Logins to mounted servers."""
    op.create_table(
        "mcp_state",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
        sa.Column("expires_at", sa.BigInteger),
        sa.Column("user_id", sa.Text),
    )
    op.create_index("mcp_state_expiry", "mcp_state", ["expires_at"])
