"""Memories are searched in each worker's own index, so the database's index of words goes."""

import sqlalchemy as sa
from alembic import op

from toolcrib.db.columns import AnyText
from toolcrib.features.memory.keyword import terms_of

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    db = op.get_bind()
    op.execute(f"DROP {'TABLE' if db.dialect.name == 'sqlite' else 'INDEX'} memory_words")
    # The first term stood for the scope: a mark, 24 digits and a space.
    op.execute("UPDATE memories SET terms = substr(terms, 27) WHERE terms LIKE '§%'")
    # A bulk change left these to be indexed later.
    waiting = sa.text("SELECT seq, text, deleted_at FROM memories WHERE embedded_by = '?'")
    update = sa.text("UPDATE memories SET terms = :terms, embedded_by = :model WHERE seq = :seq")
    for seq, text, deleted_at in db.execute(waiting.columns(text=AnyText)).all():
        terms, model = (terms_of(text), "") if deleted_at is None else ("", None)
        db.execute(update, {"seq": seq, "terms": terms, "model": model})
