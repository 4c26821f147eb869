"""One owner's folders, what a path means there, and their settings."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePath

from toolcrib.core.errors import ToolError
from toolcrib.features.workspace.users import is_another_users
from toolcrib.sandbox.grants import Access, Grants, read_link, trace


@dataclass(frozen=True)
class Workspace:
    root: str
    home: str
    """What `~` and `$HOME` mean to this agent."""
    tmp: str
    grants: Grants
    links: list[str]
    """The symlinks on the way to the granted folders."""
    refused: list[str]
    """For each of the profile's grants that has no effect, the reason."""
    user: str | None
    aliases: dict[str, set[str]]
    """The folders such as /tmp that stand for `tmp`, each with the names that stay the host's."""

    def locate(self, path: str, kind: str = "File") -> str:
        """The real path that bash would take this for, whether or not the agent may use it."""
        head, slash, rest = path.partition("/")
        own = {"~": self.home, "$HOME": self.home, "$TMPDIR": self.tmp}
        whole = os.path.join(self.root, own.get(head, head) + slash + rest)
        with as_tool_errors(path, kind):
            real, _ = trace(whole, self._read_link)
        return self.tmp if real in self.aliases else real

    def resolve(self, path: str, need: Access, kind: str = "File") -> str:
        """The real path, if the agent may use it so."""
        real = self.locate(path, kind)
        if self.grants.at(real) < need:
            why = "read-only" if self.grants.at(real) else "outside your folders"
            yours = f"Your workspace is {self.root}, and $TMPDIR takes scratch files."
            raise ToolError("PERMISSION_DENIED", f"Permission denied: {path} is {why}. {yours}")
        return real

    def relative(self, real: str) -> str:
        """Relative to the root where it lies inside, else as it is."""
        with suppress(ValueError):
            return PurePath(real).relative_to(self.root).as_posix()
        return real

    def _read_link(self, path: str) -> str | None:
        folder, name = os.path.split(path)
        if folder in self.aliases and name not in self.aliases[folder]:
            return os.path.join(self.tmp, name)
        # Where another user's link leads would show that the user exists.
        target = read_link(path)
        return None if target is None or is_another_users(path, self.user) else target


@contextmanager
def as_tool_errors(path: str, kind: str = "File") -> Iterator[None]:
    """Raise an OSError or UnicodeError as a ToolError that names the path."""
    try:
        yield
    except FileNotFoundError:
        raise ToolError("NOT_FOUND", f"{kind} not found: {path}") from None
    except UnicodeError:
        message = f"Not a text file: {path}. Inspect it with a program made for its format."
        raise ToolError("INVALID_ARGUMENTS", message) from None
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise ToolError("PERMISSION_DENIED", f"Permission denied: {path}") from None
        code = "INVALID_ARGUMENTS" if error.errno in _CALLERS_FAULTS else "UNAVAILABLE"
        raise ToolError(code, f"{error.strerror}: {path or '.'}") from None


_CALLERS_FAULTS = {
    errno.EISDIR,
    errno.ENOTDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENXIO,
    errno.EINVAL,
}
