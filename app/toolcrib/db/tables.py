"""The tables. A test holds them equal to the migrations.

`original` is an imported row as it came, so that export gives back its keys and spellings.
`user_id` is the user whom a row is about. It is not `user`, which PostgreSQL reads as a function.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

from toolcrib.db.columns import AnyText, Instant, Json, Serial

metadata = MetaData()


def _only(condition: str) -> dict[str, Any]:
    return {"sqlite_where": text(condition), "postgresql_where": text(condition)}


keys = Table(
    "keys",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("name", AnyText, nullable=False),
    Column("digest", Text, nullable=False),
    Column("created_at", Instant, nullable=False),
    Column("user_id", AnyText),
    Column("profiles", Json),
    Column("roles", Json),
    Column("label", AnyText),
    Column("expires_at", Instant),
    Column("last_used_at", Instant),
    # An OAuth access token is a key too: the hash of the key that consented, and the grant.
    Column("parent", Text),
    Column("grant_id", Text),
    Column("group_id", AnyText),
    Index("keys_group", "group_id", **_only("group_id IS NOT NULL")),
    Index("keys_digest", "digest", unique=True),
    Index("keys_newest", "created_at", "id"),
    Index("keys_user", "user_id"),
    Index("keys_expiry", "expires_at", **_only("expires_at IS NOT NULL")),
    Index("keys_grant", "grant_id", **_only("grant_id IS NOT NULL")),
)

# Profiles whose files were found missing. No key from before then reaches a profile of that name.
deleted_profiles = Table(
    "deleted_profiles",
    metadata,
    Column("profile", AnyText, primary_key=True),
    Column("deleted_at", Instant, nullable=False),
)

# Ordered by bytes on both databases, so that the ids with one prefix are a range.
users = Table(
    "users",
    metadata,
    Column(
        "user_id", AnyText().with_variant(AnyText(collation="C"), "postgresql"), primary_key=True
    ),
    Column("created_at", Instant, nullable=False),
    Column("last_seen_at", Instant, nullable=False),
)

# Users erased lately, by the hash of the id, so that a call still under way leaves nothing.
erasures = Table(
    "erasures",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("started_at", Instant, nullable=False),
    Column("ended_at", Instant),
    # Until it has ended: the user's id, and when any worker may take it up.
    Column("pending", AnyText),
    Column("due_at", Instant),
    Index("erasures_due", "due_at", **_only("due_at IS NOT NULL")),
)

oauth_clients = Table(
    "oauth_clients",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("details", Json, nullable=False),
    Column("expires_at", Instant, nullable=False),
    Index("oauth_clients_expiry", "expires_at"),
)

# Authorization codes and refresh tokens, by their hashes. Those of one consent share `grant_id`.
oauth_secrets = Table(
    "oauth_secrets",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("grant_id", Text, nullable=False),
    Column("user_id", AnyText),
    Column("details", Json, nullable=False),
    Column("used_at", Instant),
    Column("expires_at", Instant, nullable=False),
    Index("oauth_secrets_grant", "grant_id"),
    Index("oauth_secrets_user", "user_id"),
    Index("oauth_secrets_expiry", "expires_at"),
)

# Users' secrets, logins to mounts and mail's refresh tokens. `auth.vault` encrypts `value`.
secrets = Table(
    "secrets",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("name", AnyText, nullable=False),
    Column("user_id", AnyText),
    Column("value", Text, nullable=False),
    Column("used_at", Instant),
    Column("expires_at", Instant),
    Index("secrets_user", "user_id"),
    Index("secrets_expiry", "expires_at", **_only("expires_at IS NOT NULL")),
)

# One row: the key that encrypts them, and a value that changes with any user's secret.
secret_key = Table(
    "secret_key",
    metadata,
    Column("fingerprint", Text, primary_key=True),
    Column("revision", Text, nullable=False),
)

# The console's logins: the hash of a cookie, and that of the key which it stands for.
sessions = Table(
    "sessions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("key_digest", Text, nullable=False),
    Column("expires_at", Instant, nullable=False),
)

# What people did. `auth.audit` explains the columns.
audit = Table(
    "audit",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("created_at", Instant, nullable=False),
    Column("kind", Text, nullable=False),
    Column("name", AnyText, nullable=False),
    Column("key_id", AnyText),
    Column("act", AnyText, nullable=False),
    Column("target", AnyText),
    Column("profile", AnyText),
    Column("user_id", AnyText),
    Column("details", Json),
    Index("audit_newest", "created_at", "seq"),
    Index("audit_user", "user_id", "created_at", "seq"),
    Index("audit_target", "target"),
)

# The log, the idempotency record and the approval queue. `CallRecord` explains the columns.
calls = Table(
    "calls",
    metadata,
    Column("id", Text, primary_key=True),
    Column("profile", AnyText, nullable=False),
    Column("tool", AnyText, nullable=False),
    Column("action", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("ok", Boolean),
    Column("denied", Boolean, nullable=False),
    Column("arguments", Json),
    Column("result", Json),
    Column("repairs", Json),
    Column("burst_tick", BigInteger),
    Column("started_at", Instant, nullable=False),
    Column("duration_ms", Double),
    Column("due_at", Instant),
    Column("key", AnyText),
    Column("key_index", Integer),
    Column("key_count", Integer),
    Column("fingerprint", Text),
    Column("held_until", Instant),
    Column("repeats", Text),
    Column("decided_by", AnyText),
    Column("decided_at", Instant),
    Column("original", Json),
    Column("user_id", AnyText),
    Column("owner", AnyText, nullable=False, server_default=""),
    Column("conversation", AnyText),
    Column("key_id", AnyText),
    Column("claims", Json),
    Column("trace_id", Text),
    Column("span_id", Text),
    Column("files", Json),
    Column("structured", Json),
    Column("ruling", Json),
    Column("exposes", Boolean),
    Column("approval", Json),
    Column("parent_id", Text),
    Column("waits_for", Text),
    Column("long_bytes", BigInteger),
    Index("calls_long", "profile", "user_id", "long_bytes", **_only("long_bytes IS NOT NULL")),
    Column("group_id", AnyText),
    Index("calls_group", "group_id", "id", **_only("group_id IS NOT NULL")),
    Index("calls_parent", "parent_id", "id", **_only("parent_id IS NOT NULL")),
    Index("calls_paused", "waits_for", **_only("waits_for IS NOT NULL")),
    Index(
        "calls_key", "profile", "owner", "key", "key_index", unique=True, **_only("key IS NOT NULL")
    ),
    Index("calls_user", "user_id", "id", **_only("user_id IS NOT NULL")),
    Index("calls_conversation", "conversation", "id", **_only("conversation IS NOT NULL")),
    Index(
        "calls_held",
        *("profile", "user_id", "state", "fingerprint", "due_at"),
        **_only("held_until IS NOT NULL AND due_at IS NOT NULL"),
    ),
    Index("calls_due", "state", "due_at", **_only("due_at IS NOT NULL")),
    # Each holds the other filters too, so that a rare combination is found with no row read.
    Index("calls_profile", "profile", "id", "tool", "ok"),
    Index("calls_tool", "tool", "id", "profile", "ok"),
    Index("calls_failed", "id", **_only("NOT ok")),
)

call_files = Table(
    "call_files",
    metadata,
    Column("call_id", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("name", AnyText, nullable=False),
    Column("media_type", AnyText, nullable=False),
    Column("content_id", Text, nullable=False, server_default=""),
    Index("call_files_content", "content_id"),
)

# The bytes of those files, once for each owner. `id` is a digest of the owner, then of the bytes.
file_contents = Table(
    "file_contents",
    metadata,
    Column("id", Text().with_variant(Text(collation="C"), "postgresql"), primary_key=True),
    Column("size", BigInteger, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

# Only of profiles whose rules ask. `id` is a digest of the profile, the user and the name.
conversations = Table(
    "conversations",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("id", Text, nullable=False),
    Column("user_id", AnyText),
    Column("exposed", Boolean, nullable=False),
    Column("used_at", Instant),
    Index("conversations_id", "id", unique=True),
    Index("conversations_user", "user_id", **_only("user_id IS NOT NULL")),
    Index("conversations_used", "used_at", **_only("used_at IS NOT NULL")),
)

# What is vouched or seen in each, as digests. `place` counts up for each origin.
conversation_values = Table(
    "conversation_values",
    metadata,
    Column("conversation", BigInteger, primary_key=True),
    Column("id", BigInteger, primary_key=True),
    Column("origin", Integer, nullable=False),
    Column("place", BigInteger, nullable=False),
    Index("conversation_values_oldest", "conversation", "origin", "place"),
    sqlite_with_rowid=False,
)

# Kept with the log, so that charts and metrics need not scan it.
call_counts = Table(
    "call_counts",
    metadata,
    Column("hour", Instant, primary_key=True),
    Column("profile", AnyText, primary_key=True),
    Column("tool", AnyText, primary_key=True),
    Column("outcome", Text, primary_key=True),
    Column("calls", BigInteger, nullable=False),
    Column("duration_ms", Double, nullable=False),
    # On PostgreSQL each connection counts in rows of its own, until the hour has passed.
    Column("writer", Text, primary_key=True, server_default=""),
    Index("call_counts_apart", "hour", **_only("writer <> ''")),
)

# One row, by which retention notices a jump of the clock.
clock = Table(
    "clock",
    metadata,
    Column("read_at", Instant, primary_key=True, autoincrement=False),
    Column("lag", BigInteger, nullable=False),
    Column("jumped_at", Instant, nullable=False),
)

rate_hits = Table(
    "rate_hits",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("at", Instant, nullable=False),
)

# What rules add up. `calls.totals.store` explains the columns.
totals = Table(
    "totals",
    metadata,
    Column("key", Text, primary_key=True),
    Column("called", Text, primary_key=True),
    Column("judged_as", Text, primary_key=True),
    Column("at", Instant, primary_key=True),
    Column("before", Text, nullable=False),
    Column("after", Text, nullable=False),
    Column("is_last", Boolean, nullable=False),
    Column("user_id", AnyText),
    Column("expires_at", Instant, nullable=False),
    Index("totals_last", "key", "called", "judged_as", unique=True, **_only("is_last")),
    Index("totals_user", "user_id", **_only("user_id IS NOT NULL")),
    Index("totals_expiry", "expires_at"),
)

# Each mount's tools as they were last seen, and as they were before they last changed.
seen_tools = Table(
    "seen_tools",
    metadata,
    Column("mount", AnyText, primary_key=True),
    Column("tools", Json, nullable=False),
    Column("before", Json),
    Column("changed_at", Instant),
)

# Users' continuation documents. They go by the hash of the id, which is all that an export has.
continuations = Table(
    "continuations",
    metadata,
    Column("user_folder", Text, primary_key=True),
    Column("profile", AnyText, primary_key=True),
    Column("text", AnyText, nullable=False),
)

snapshots = Table(
    "snapshots",
    metadata,
    Column("user_id", AnyText, primary_key=True),  # empty for the profile's own
    Column("profile", Text, primary_key=True),
    Column("snapshot", Json, nullable=False),
)

tasks = Table(
    "tasks",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("id", AnyText, nullable=False),
    Column("profile", AnyText, nullable=False),
    Column("sender", AnyText),
    Column("task", AnyText, nullable=False),
    Column("status", AnyText, nullable=False),
    Column("result", AnyText),
    Column("attempt", Integer, nullable=False),
    Column("max_attempts", Integer),
    Column("created_at", Instant, nullable=False),
    Column("done_at", Instant),
    Column("acked_at", Instant),
    Column("lease_expires_at", Instant),
    Column("original", Json),
    Column("user_id", AnyText),
    Column("conversation", AnyText),
    Column("due_at", Instant),  # only while it is scheduled
    Column("repeat", AnyText),
    Column("timezone", AnyText),
    Column("schedule_id", AnyText),  # the repeating task of which this is a firing
    # Of a scheduled script. `features.tasks.watches` explains them.
    Column("script", Json),
    Column("key_id", AnyText),
    Column("call_id", Text),
    Column("group_id", AnyText),
    Index("tasks_group", "group_id", **_only("group_id IS NOT NULL")),
    Index("tasks_keys", "key_id", **_only("key_id IS NOT NULL")),
    Index("tasks_running", "call_id", **_only("call_id IS NOT NULL")),
    Index("tasks_id", "id", unique=True),
    Index("tasks_queue", "profile", "status", "created_at", "seq"),
    Index("tasks_sent", "sender", "status", "created_at", "seq"),
    Index("tasks_user", "user_id", "profile", "status", "created_at", "seq"),
    Index(
        "tasks_user_sent",
        *("user_id", "sender", "status", "created_at", "seq"),
        **_only("user_id IS NOT NULL"),
    ),
    Index("tasks_due", "due_at", **_only("due_at IS NOT NULL")),
    Index("tasks_firings", "schedule_id", "status", **_only("schedule_id IS NOT NULL")),
    Index("tasks_leases", "lease_expires_at", **_only("lease_expires_at IS NOT NULL")),
)

MESSAGE_WAITS = (
    "status = 'unread' OR (needs_approval AND approved IS NULL AND status IN ('read', 'replied'))"
)
messages = Table(
    "messages",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("id", AnyText, nullable=False),
    Column("sender", AnyText, nullable=False),
    Column("type", AnyText, nullable=False),
    Column("priority", AnyText, nullable=False),
    Column("subject", AnyText, nullable=False),
    Column("body", AnyText, nullable=False),
    Column("needs_approval", Boolean, nullable=False),
    Column("status", AnyText, nullable=False),
    Column("created_at", Instant, nullable=False),
    Column("original", Json),
    Column("user_id", AnyText),
    Column("conversation", AnyText),
    Column("approved", Boolean),
    Column("group_id", AnyText),
    Index("messages_group", "group_id", **_only("group_id IS NOT NULL")),
    Index("messages_user", "user_id", "created_at", "seq", **_only("user_id IS NOT NULL")),
    Index("messages_waiting", "created_at", "seq", **_only(MESSAGE_WAITS)),
    Index("messages_id", "id", unique=True),
    Index("messages_newest", "created_at", "seq"),
    Index("messages_status", "status", "created_at", "seq"),
)

# What an agent hears back: an answer to a message, or the end of a held call.
replies = Table(
    "replies",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("profile", AnyText, nullable=False),
    Column("message_id", AnyText),
    Column("body", AnyText),
    Column("approved", Boolean),
    Column("call_id", Text),
    Column("at", Instant, nullable=False),
    Column("user_id", AnyText),
    Index("replies_profile", "profile", "seq"),
    Index("replies_user", "user_id", "profile", "seq", **_only("user_id IS NOT NULL")),
    Index("replies_message", "message_id"),
)

# Mail from accounts that are also read, by which a reply finds its conversation. It is not pruned.
sent_mails = Table(
    "sent_mails",
    metadata,
    Column("message_id", Text, primary_key=True),
    Column("profile", AnyText, nullable=False),
    Column("user_id", AnyText),
    Column("conversation", AnyText),
    Column("recipients", Json, nullable=False),
    Index("sent_mails_user", "user_id", "profile", "conversation"),
)

# Each inbox that is watched: since when, how far it has been read, and which worker has the lease.
mailboxes = Table(
    "mailboxes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("since", Instant, nullable=False),
    Column("uid_validity", BigInteger),
    Column("last_uid", BigInteger, nullable=False),
    Column("holder", Text, nullable=False),
    Column("held_until", Instant, nullable=False),
)

# A digest of each mail that has had its event.
received_mails = Table("received_mails", metadata, Column("id", Text, primary_key=True))

# The feed. `id` is that of the task, call or message. `seq` is negative until it is numbered.
events = Table(
    "events",
    metadata,
    Column("seq", Serial, primary_key=True, autoincrement=False),
    Column("kind", Text, nullable=False),
    Column("id", AnyText, nullable=False),
    Column("profile", AnyText, nullable=False),
    Column("user_id", AnyText),
    Column("conversation", AnyText),
    Column("details", Json, nullable=False),
    Column("at", Instant, nullable=False),
    Index("events_profile", "profile", "seq"),
    Index("events_user", "user_id", "profile", "seq", **_only("user_id IS NOT NULL")),
)

# One row: the last event that the webhook has read.
webhook_cursor = Table(
    "webhook_cursor", metadata, Column("after", BigInteger, primary_key=True, autoincrement=False)
)

# The servers that run on PostgreSQL, by host and home, with digests of their configuration.
replicas = Table(
    "replicas",
    metadata,
    Column("name", AnyText, primary_key=True),
    Column("digests", Json, nullable=False),
    Column("seen_at", Instant, nullable=False),
    Column("home", Text),  # the same for replicas that share their data folder
)

# The home that has each owner's files, where replicas have a disk each.
owner_homes = Table(
    "owner_homes",
    metadata,
    Column("user_id", AnyText, primary_key=True),  # empty for the profile's own
    Column("profile", Text, primary_key=True),
    Column("home", Text, nullable=False),
)

# Which worker does each piece of background work.
leases = Table(
    "leases",
    metadata,
    Column("name", Text, primary_key=True),
    Column("holder", Text, nullable=False),
    Column("expires_at", Instant, nullable=False),
)

# The webhook's outbox. A row goes once it is delivered, or given up.
notices = Table(
    "notices",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("body", Json, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due_at", Instant, nullable=False),
    Column("user_id", AnyText),
)

# Every version of every memory, as a line of the vault.
memory_versions = Table(
    "memory_versions",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("id", AnyText, nullable=False),
    Column("version", Integer, nullable=False),
    Column("digest", Text, nullable=False),
    Column("line", Json, nullable=False),
    Column("user_id", AnyText),
    Column("changed_by", AnyText),
    Column("call_id", Text),
    Column("owner_key", Text),  # the digest of the profile and user whose quota it counts towards
    Index("memory_versions_owner", "owner_key"),
    Index("memory_versions_id", "id", "version", "digest", unique=True),
    Index("memory_versions_user", "user_id", **_only("user_id IS NOT NULL")),
)

# The winning version of each. Workers build their indexes of words from `terms`.
memories = Table(
    "memories",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("id", AnyText, nullable=False),
    Column("version", Integer, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("scope", AnyText, nullable=False),
    Column("category", AnyText, nullable=False),
    Column("tags", Json, nullable=False),
    Column("tier", AnyText, nullable=False),
    Column("topic_id", AnyText),
    Column("source", AnyText),
    Column("created_at", Instant, nullable=False),
    Column("updated_at", Instant),
    Column("deleted_at", Instant),
    Column("erased", Boolean, nullable=False),
    Column("digest", Text, nullable=False),
    Column("text", AnyText, nullable=False),
    Column("terms", Text, nullable=False),
    Column("scope_key", Text, nullable=False, server_default=""),
    Column("user_id", AnyText),
    Column("folder", AnyText),
    Column("thread", AnyText),
    Column("expires_at", Instant),
    Column("ends_at", Instant),  # when it was deleted, or else when it expires
    Column("embedded_by", Text),  # a model; "" until embedded; null if deleted
    Column("group_id", AnyText),
    Index("memories_group", "group_id", **_only("group_id IS NOT NULL")),
    Index("memories_id", "id", unique=True),
    Index("memories_changes", "scope_key", "revision"),
    Index("memories_in_scope", "scope_key", "created_at", "seq"),
    Index("memories_newest", "scope", "created_at", "seq"),
    Index("memories_written", "created_at", "seq", **_only("folder IS NULL")),
    Index("memories_user", "user_id", "created_at", "seq", **_only("user_id IS NOT NULL")),
    Index("memories_ended", "ends_at", "seq", **_only("ends_at IS NOT NULL")),
    Index("memories_embedded", "embedded_by", "revision"),
    Index("memories_digest", "digest", "scope_key"),
    Index("memories_topic", "topic_id", "scope_key", **_only("topic_id IS NOT NULL")),
)

# Each scope that has had a memory. Its key is the digest of its name, user and folder.
memory_scopes = Table(
    "memory_scopes",
    metadata,
    Column("scope_key", Text, primary_key=True),
    Column("scope", AnyText, nullable=False),
    Column("user_id", AnyText),
    Column("folder", AnyText),
    Column("epoch", Text, nullable=False),
    Column("group_id", AnyText),
    Index("memory_scopes_group", "group_id", **_only("group_id IS NOT NULL")),
    Index("memory_scopes_name", "scope"),
    Index("memory_scopes_user", "user_id", **_only("user_id IS NOT NULL")),
)

# The files of `memory.folders`. `stamp` is that of the file as it was read, or null until then.
memory_files = Table(
    "memory_files",
    metadata,
    Column("scope_key", Text, primary_key=True),
    Column("path", AnyText, primary_key=True),
    Column("stamp", Text),
    Column("passages", Integer, nullable=False),
    Column("error", AnyText),
)

# `stamp` is never reused, so each worker can ask for the vectors that are new to it.
vectors = Table(
    "vectors",
    metadata,
    Column("stamp", Serial, primary_key=True),
    Column("seq", BigInteger, nullable=False),
    Column("model", Text, nullable=False),
    Column("digest", Text, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Index("vectors_seq", "seq", unique=True),
    sqlite_autoincrement=True,
)

# Short-lived messages between the workers that serve MCP.
mcp_state = Table(
    "mcp_state",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", AnyText, nullable=False),
    Column("expires_at", Instant),
    Column("user_id", AnyText),
    Index("mcp_state_expiry", "expires_at"),
)
