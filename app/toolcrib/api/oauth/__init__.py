"""Toolcrib as the OAuth 2.1 server of its own MCP routes."""
