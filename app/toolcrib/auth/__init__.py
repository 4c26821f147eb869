"""Who is asking: keys, tokens and the console's sessions."""
