"""Reading mail: the threads of what was sent, and what each inbox has reported."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "sent_mails",
        sa.Column("message_id", sa.Text, primary_key=True),
        sa.Column("profile", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text),
        sa.Column("conversation", sa.Text),
        sa.Column("recipients", sa.Text, nullable=False),
    )
    op.create_index("sent_mails_user", "sent_mails", ["user_id", "profile", "conversation"])
    op.create_table(
        "mailboxes",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("since", sa.BigInteger, nullable=False),
        sa.Column("uid_validity", sa.BigInteger),
        sa.Column("last_uid", sa.BigInteger, nullable=False),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("held_until", sa.BigInteger, nullable=False),
    )
    op.create_table("received_mails", sa.Column("id", sa.Text, primary_key=True))
