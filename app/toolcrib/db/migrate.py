"""Bringing a database up to this release."""

import logging
from contextlib import ExitStack

from sqlalchemy import Connection, inspect

from toolcrib.core.errors import ToolcribError, Unavailable
from toolcrib.core.home import BUNDLED
from toolcrib.db.database import Database
from toolcrib.db.tables import metadata

log = logging.getLogger(__name__)

MIGRATIONS = BUNDLED / "migrations"
_ATTEMPTS = 60  # each waits five seconds for the write lock


def revisions() -> list[str]:
    """This release's format versions, oldest first. Each leads its migration's file name."""
    return sorted(path.name[:4] for path in MIGRATIONS.glob("versions/[0-9]*.py"))


def revision(db: Connection) -> str | None:
    if not inspect(db).has_table("alembic_version"):
        return None
    return db.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def migrate(database: Database) -> None:
    """All or nothing, and holding the write lock, so that replicas may start together."""
    known = revisions()
    with database.snapshot() as db:
        found = revision(db)
    if found == known[-1]:
        return
    if found is not None and found not in known:
        raise ToolcribError(
            f"This database has format {found}, from a newer release of Toolcrib; this one reads "
            f"up to {known[-1]}. Upgrade Toolcrib, or restore a backup. Nothing was changed."
        )
    with ExitStack() as stack:
        for left in reversed(range(_ATTEMPTS)):
            try:
                db = stack.enter_context(database.transaction())
                break
            except Unavailable as error:
                if not left:
                    raise
                log.warning("Waiting to migrate, as another process may be at it. %s", error)
        upgrade(db)


def upgrade(db: Connection, target: str = "head") -> None:
    # Alembic is slow to import, and most starts have nothing for it to do.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, target)


def create_tables(database: Database) -> None:
    """Today's tables at once, for a database that is thrown away."""
    with database.transaction() as db:
        metadata.create_all(db)
