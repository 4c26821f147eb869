"""The operator's standing rules."""
