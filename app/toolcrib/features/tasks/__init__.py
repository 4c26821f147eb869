"""The task queues."""
