"""The shell, files and skills. This file imports nothing: see `sandbox/launcher.py`."""
