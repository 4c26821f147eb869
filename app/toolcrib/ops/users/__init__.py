"""Listing, exporting and erasing users."""
