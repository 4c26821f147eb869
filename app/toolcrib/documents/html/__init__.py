"""An HTML page's main text, as Markdown."""
