"""Other MCP servers, as their client."""
