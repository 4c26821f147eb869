"""Word, Excel, PowerPoint and OpenDocument files as Markdown."""
