"""Outgoing HTTP: the one way to make a client, and fetching a URL that an agent chose."""
