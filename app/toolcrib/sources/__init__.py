"""Where tools come from, other than the built-in features."""
