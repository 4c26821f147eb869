"""Pinned tools: the lock file, and noticing when a mount's tools change."""
