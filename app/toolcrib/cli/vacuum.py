"""`toolcrib vacuum`."""

from toolcrib.cli.options import HomeOption, find_home, opened
from toolcrib.core.errors import ToolcribError
from toolcrib.db.engines import sqlite_file


def vacuum(folder: HomeOption = None) -> None:
    """Rewrite SQLite's file without its unused space. Stop the server first."""
    home = find_home(folder)
    path = sqlite_file(home.database_url)
    if path is None:
        raise ToolcribError("This command is for SQLite. On PostgreSQL, run VACUUM FULL in psql.")
    if not path.exists():
        raise ToolcribError(f"There is no database at {path}. Check --home.")
    with home.occupied(alone=True), opened(home.database_url) as database:
        before = path.stat().st_size
        database.vacuum()
    print(f"Rewrote {path}: {before / 1e6:,.1f} MB, now {path.stat().st_size / 1e6:,.1f} MB.")
