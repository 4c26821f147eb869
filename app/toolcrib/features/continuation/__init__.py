"""A Markdown document for each owner, in which an agent notes where it left off."""
