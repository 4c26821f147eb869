"""What happens to a call: the allowlist, idempotency, approval and the log."""
