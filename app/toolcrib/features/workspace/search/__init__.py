"""Finding lines in a tree of files."""
