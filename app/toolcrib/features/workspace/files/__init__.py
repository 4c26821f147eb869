"""Reading and changing an agent's files, while its commands may be changing them too."""
