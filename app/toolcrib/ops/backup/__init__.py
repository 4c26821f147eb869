"""A home and its database in one file, which restores to SQLite and PostgreSQL alike."""
