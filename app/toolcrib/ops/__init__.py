"""Running the service: backups, checks, metrics, import and export."""
