"""Fetching a URL that an agent chose."""
