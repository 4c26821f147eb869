"""The HTTP routes. They translate, and hold no policy."""
