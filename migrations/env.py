"""Run by `toolcrib.db.migrate`, inside the transaction that it has opened."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
