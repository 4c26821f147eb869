"""The task queues, and tasks that are scheduled for later."""
