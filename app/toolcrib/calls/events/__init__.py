"""The events feed, and the webhook that posts from it."""
