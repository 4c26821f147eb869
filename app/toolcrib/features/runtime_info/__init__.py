"""What an agent can learn about itself."""
