"""The bytes of results' files, stored once for each owner."""

import hashlib
import json

import sqlalchemy as sa
from alembic import op

from toolcrib.db.columns import AnyText

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    contents = op.create_table(
        "file_contents",
        sa.Column(
            "id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), primary_key=True
        ),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.add_column("call_files", sa.Column("content_id", sa.Text, nullable=False, server_default=""))
    db = op.get_bind()
    files = sa.table("call_files", *map(sa.column, ("call_id", "position", "data", "content_id")))
    calls = sa.table("calls", *(sa.column(name, AnyText) for name in ("id", "profile", "user_id")))
    listed = sa.select(files.c.call_id, files.c.position, calls.c.profile, calls.c.user_id)
    stored: set[str] = set()
    for call_id, position, *owner in db.execute(
        listed.outerjoin(calls, calls.c.id == files.c.call_id)
    ).all():
        this = (files.c.call_id == call_id, files.c.position == position)
        data = db.execute(sa.select(files.c.data).where(*this)).scalar_one()
        whose = hashlib.blake2b(json.dumps(owner, separators=(",", ":")).encode(), digest_size=12)
        id = whose.hexdigest() + hashlib.sha256(data).hexdigest()
        if id not in stored:
            stored.add(id)
            db.execute(contents.insert(), {"id": id, "size": len(data), "data": data})
        db.execute(files.update().where(*this).values(content_id=id, data=b""))
    op.drop_column("call_files", "data")
    op.create_index("call_files_content", "call_files", ["content_id"])
