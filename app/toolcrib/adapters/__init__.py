"""The world outside the service."""
