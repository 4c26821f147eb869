"""The engine, the tables and the writers."""

from sqlalchemy import Connection

from toolcrib.db.bulk import Insert, defer, ids_matching, insert_all, insert_together
from toolcrib.db.database import Database
from toolcrib.db.engines import Conflict
from toolcrib.db.locks import lock, lock_owner, lock_user
from toolcrib.db.shared_reads import Lookup, Watcher

__all__ = [
    "Conflict",
    "Connection",
    "Database",
    "Insert",
    "Lookup",
    "Watcher",
    "defer",
    "ids_matching",
    "insert_all",
    "insert_together",
    "lock",
    "lock_owner",
    "lock_user",
]
