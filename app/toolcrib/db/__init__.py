"""The engine, the tables and the one writer."""

from sqlalchemy import Connection

from toolcrib.db.bulk import defer, ids_matching, insert_all, insert_last
from toolcrib.db.database import Conflict, Database
from toolcrib.db.locks import lock, lock_owner, lock_user
from toolcrib.db.shared_reads import Lookup, Watcher

__all__ = [
    "Conflict",
    "Connection",
    "Database",
    "Lookup",
    "Watcher",
    "defer",
    "ids_matching",
    "insert_all",
    "insert_last",
    "lock",
    "lock_owner",
    "lock_user",
]
