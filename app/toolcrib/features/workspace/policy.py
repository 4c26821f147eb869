"""The path policy: what a profile's `workspace` block grants, less what is never an agent's."""

import errno
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Annotated

from filelock import FileLock
from pydantic import AfterValidator

from toolcrib.core.caller import user_folder
from toolcrib.core.errors import ToolError
from toolcrib.core.home import BUNDLED, PACKAGE, Home
from toolcrib.core.profile import Profile
from toolcrib.features.workspace.files.entry import Entry, reach
from toolcrib.features.workspace.files.grants import Access, Grants, trace, within
from toolcrib.features.workspace.users import UserFolders, is_another_users
from toolcrib.toolkit.context import Context


def _possible(path: str) -> str:
    if "\0" in path or len(path) > 4096:
        raise ValueError("A path holds no NUL, and has at most 4,096 characters")
    return path


PathText = Annotated[str, AfterValidator(_possible)]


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
    """Why each grant that the profile names in vain has no effect."""
    user: str | None

    def locate(self, path: str, kind: str = "File") -> str:
        """The real path that bash would take this for, whether or not the agent may use it."""
        head, slash, rest = path.partition("/")
        own = {"~": self.home, "$HOME": self.home, "$TMPDIR": self.tmp}
        whole = os.path.join(self.root, own.get(head, head) + slash + rest)
        with explained(path, kind):
            return trace(whole, lambda link: is_another_users(link, self.user))[0]

    def resolve(self, path: str, need: Access, kind: str = "File") -> str:
        """The real path, if the agent may use it so."""
        real = self.locate(path, kind)
        if self.grants.at(real) < need:
            why = "read-only" if self.grants.at(real) else "outside your folders"
            message = f"Permission denied: {path} is {why}. Your workspace is {self.root}."
            raise ToolError("PERMISSION_DENIED", message)
        return real

    def relative(self, real: str) -> str:
        """Relative to the root where it lies inside, else as it is."""
        with suppress(ValueError):
            return PurePath(real).relative_to(self.root).as_posix()
        return real


class Workspaces:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.users = UserFolders(home)
        self._private = [home.data, home.config, home.profiles, home.tools, home.directives]
        # An agent that could change these would be running as the service.
        importable = [*filter(os.path.isdir, sys.path), str(PACKAGE)]
        code = [sys.prefix, sys.base_prefix, *importable, f"{BUNDLED}/migrations", str(home.skills)]
        self._read_only = [os.path.realpath(path) for path in code]

    def of(self, ctx: Context | Profile, *, create: bool = True) -> Workspace:
        """The call's workspace, as the disk stands now. `create` makes its folders if absent."""
        ctx = Context(ctx) if isinstance(ctx, Profile) else ctx
        try:
            workspace = self._build(ctx.profile, ctx.owner.user)
            if create:
                _create(workspace, ctx.profile.id)
        except (OSError, ValueError) as error:
            fix = f"Fix `workspace` in profiles/{ctx.profile.id}.yaml"
            raise ToolError("UNAVAILABLE", f"No workspace: {error}. {fix}.") from None
        return workspace

    def for_rules(self, ctx: Context, path: str) -> str:
        """The path as rules see it: resolved, and relative to the root where it lies inside."""
        workspace = self.of(ctx, create=False)
        return workspace.relative(workspace.locate(path))

    @contextmanager
    def changing(self, ctx: Context, path: str, *, create: bool = False) -> Iterator[Entry]:
        """A file to change, which no other call on any worker changes meanwhile."""
        real = self.of(ctx).resolve(path, Access.WRITE)
        lock = FileLock(self.home.data / ".locks" / str(zlib.crc32(os.fsencode(real)) % 64))
        with explained(path), lock, reach(real, create=create) as entry:
            yield entry

    def hidden(self) -> Grants:
        """What stays out of reach inside a granted folder."""
        return self._hidden(self._sealed())

    def _hidden(self, sealed: list[str]) -> Grants:
        paths = [str(self.home.root), os.path.realpath(self.home.workspaces), *sealed]
        paths += self.users.roots()
        if self.home.database_url.startswith("sqlite"):
            # The whole folder, since SQLite makes and removes files beside the database.
            database = self.home.database_url.partition(":///")[2].partition("?")[0]
            paths.append(os.path.dirname(os.path.realpath(database)))
        return Grants(dict.fromkeys(paths, Access.NONE))

    def _own_folders(self, profile: Profile, user: str | None) -> list[str]:
        """The root, HOME and TMPDIR."""
        spaces = self.home.workspaces
        root = profile.workspace.root or f"{spaces}/{profile.id}"
        if user is None:
            return [root, *(f"{spaces}/{kind}/{profile.id}" for kind in (".home", ".tmp"))]
        private = f"{self.users.private}/{user_folder(user)}/{profile.id}"
        return [f"{root}/{user_folder(user)}", f"{private}/home", f"{private}/tmp"]

    def _build(self, profile: Profile, user: str | None) -> Workspace:
        block, own = profile.workspace, self._own_folders(profile, user)
        named = dict.fromkeys([*block.read, str(self.home.skills)], Access.READ)
        named |= dict.fromkeys(_links_in(self.home.skills), Access.READ)
        named |= dict.fromkeys([*own, *block.write], Access.WRITE)
        traced = {n: trace(os.path.join(self.home.root, os.path.expanduser(n))) for n in named}

        sealed, refused = self._sealed(), {}
        root, home, tmp = (traced[name][0] for name in own)
        known = self.users.roots()
        if user is None and root in known and not self.users.release_root(root):
            raise ValueError(f"{own[0]} holds users' folders. Set per_user, or name another root")
        hidden = self._hidden(sealed)
        if user is not None:
            if os.path.basename(root) != user_folder(user):
                raise ValueError(f"{own[0]} is a symlink")
            if (parent := os.path.dirname(root)) in hidden and parent not in known:
                raise ValueError(f"{parent} holds the service's own files")
            hidden[parent] = Access.NONE
        for name, (real, _) in traced.items():
            theirs = name not in own[1:] and self._is_anothers(real, profile)
            theirs = theirs or is_another_users(real, user if name in own else None)
            if theirs or real in hidden or any(within(real, path) for path in sealed):
                refused[name] = f"{name} holds the service's own files, or another agent's"

        def granted() -> Grants:
            grants = Grants(hidden)
            for name in sorted(named.keys() - refused.keys(), key=lambda name: traced[name][0]):
                grants[traced[name][0]] = max(named[name], grants.at(traced[name][0]))
            return grants

        # The agent can point a link in its own folders anywhere, so such a link grants nothing.
        widest = granted()
        planted = [n for n in named if any(widest.at(k) == Access.WRITE for k in traced[n][1])]
        refused |= {n: f"{n} passes a symlink that the agent can change" for n in planted}
        grants = granted()
        grants |= {path: Access.READ for path in self._read_only if grants.at(path) == Access.WRITE}

        for name in own:
            real = traced[name][0]
            if grants.at(real) < Access.WRITE:
                raise ValueError(refused.get(name, f"{name} holds the service's code or skills"))
            grants[real] = Access.WRITE
        if user is not None and parent not in known:
            self.users.add_root(parent, profile.id)
        in_vain = [why for name, why in refused.items() if grants.at(traced[name][0]) < named[name]]
        links = [link for name in named.keys() - refused.keys() for link in traced[name][1]]
        return Workspace(root, home, tmp, grants, links, in_vain, user)

    def _sealed(self) -> list[str]:
        """What not even a grant by name opens. Any of it may be a link to some other place."""
        links = [link for folder in self._private for link in _links_in(folder)]
        return ["/proc", *(os.path.realpath(path) for path in [*map(str, self._private), *links])]

    def _is_anothers(self, real: str, profile: Profile) -> bool:
        spaces = os.path.realpath(self.home.workspaces)
        if not within(real, spaces):
            return False
        owner = os.path.relpath(real, spaces).split(os.sep)[0]
        files = (self.home.profiles / f"{owner}.{suffix}" for suffix in ("yaml", "yml"))
        return owner != profile.id and (owner.startswith(".") or any(map(Path.exists, files)))


# Without one, `git commit` refuses. A repository's own setting wins over it.
_GIT_IDENTITY = "[user]\n\tname = {0}\n\temail = {0}@localhost\n"


def _create(workspace: Workspace, profile: str) -> None:
    for folder in (workspace.root, workspace.home, workspace.tmp):
        if not os.path.isdir(folder):
            with reach(os.path.join(folder, ".gitconfig"), create=True) as entry:
                if folder == workspace.home:
                    entry.write(_GIT_IDENTITY.format(profile).encode())


def _links_in(folder: Path) -> list[str]:
    with suppress(OSError), os.scandir(folder) as found:
        return [child.path for child in found if child.is_symlink()]
    return []


@contextmanager
def explained(path: str, kind: str = "File") -> Iterator[None]:
    """Turn what the system says of a path into what a model can act on."""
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
