"""Converts a web page, a document or an image to Markdown or a scaled image."""
