"""Durable notes, and search over them."""
