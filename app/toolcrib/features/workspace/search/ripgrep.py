"""Ripgrep, to pass over the files that cannot match.

It runs in the agent's sandbox: else a link that a job swaps in could make it read a secret, and
the files that it then passes over would tell what the secret holds.
"""

import os
import shlex
import shutil
import time
from contextlib import suppress

from toolcrib.core.errors import ToolError
from toolcrib.features.workspace.commands import Commands
from toolcrib.sandbox.base import PATH
from toolcrib.sandbox.grants import Access, Grants

_OPTIONS = "--no-config --no-unicode --text --files-with-matches"


def find_ripgrep() -> str | None:
    found = shutil.which("rg", path=PATH) or shutil.which("rg")
    return os.path.realpath(found) if found and os.name == "posix" else None


class Ripgrep:
    def __init__(self, program: str, commands: Commands, grants: Grants, on_bytes: str) -> None:
        self._commands = commands
        self._grants = grants if grants.at(program) else Grants(grants | {program: Access.READ})
        # A file with a NUL is binary or UTF-32, which it is not for ripgrep to judge.
        patterns = shlex.join(["-e", on_bytes, "-e", r"\x00"])
        self._command = f"exec {shlex.quote(program)} {_OPTIONS} {patterns} --"

    async def narrow(self, top: str, names: list[str], deadline: float) -> list[str]:
        """Those of the files under `top` that may match. On any failure, all of them."""
        plain = {name for name in names if name.isprintable() and "'" not in name and name != "-"}
        command = self._command + "".join(f" '{name}'" for name in plain)
        with suppress(OSError, ToolError):
            seconds = deadline - time.monotonic()
            outcome = await self._commands.run_reader(command, top, self._grants, seconds)
            # It also exits with 1 if it could not be started, but then something is said.
            if plain and outcome.exit_code in (0, 1) and not outcome.stderr.size:
                found = set(outcome.stdout.text(outcome.stdout.size).split("\n"))
                return [name for name in names if name in found or name not in plain]
        return names
