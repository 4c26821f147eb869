"""Ranking texts by keyword and by meaning."""
