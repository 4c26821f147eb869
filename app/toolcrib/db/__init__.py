"""The engine, the tables and the one writer."""

from sqlalchemy import Connection

from toolcrib.db.database import Conflict, Database, defer
from toolcrib.db.watcher import Watcher

__all__ = ["Conflict", "Connection", "Database", "Watcher", "defer"]
