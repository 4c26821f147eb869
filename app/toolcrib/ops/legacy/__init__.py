"""Import and export of the older runtime's JSONL files."""
