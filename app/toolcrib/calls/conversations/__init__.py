"""What each conversation has been told: `exposed`, `vouched` and `seen`."""
