"""Running an agent's commands. This file stays empty of imports: see `launcher.py`."""
