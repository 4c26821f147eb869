"""What a tool is made of: its actions, their context, and the repair of their arguments."""
