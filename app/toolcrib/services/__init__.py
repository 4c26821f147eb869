"""What tools, the console and the commands share."""
