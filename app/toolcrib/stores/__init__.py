"""All the SQL, as plain functions of a connection."""
