"""Translation to and from each provider's format."""
