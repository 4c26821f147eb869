"""Word, Excel and PowerPoint files as Markdown."""
