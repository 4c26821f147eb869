"""Runs a program confined to its grants. This file imports nothing: see `launcher.py`."""
