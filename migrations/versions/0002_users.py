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
    """Users' and approvers' keys."""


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


def tasks() -> None:
    """Users' tasks, and schedules."""


def inbox() -> None:
    """Users' messages and replies."""
    add_columns("replies", sa.Text, "user_id")


def events() -> None:
    """The feed."""


def memories() -> None:
    """Users' memories."""


def gateway() -> None:
    """Logins to mounted servers."""
