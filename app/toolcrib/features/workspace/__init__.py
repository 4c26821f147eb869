"""The shell, files and skills."""
