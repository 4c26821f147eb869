"""The workspace's tools, one module each."""
