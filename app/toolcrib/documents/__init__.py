"""From the bytes of a page to its title and text."""
