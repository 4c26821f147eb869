"""The path policy: what a profile's `workspace` block grants, less the service's own files."""

import errno
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Annotated, BinaryIO

from filelock import FileLock
from pydantic import AfterValidator

from toolcrib.core.caller import Caller, user_folder
from toolcrib.core.errors import ToolError
from toolcrib.core.home import Home
from toolcrib.core.profile import Profile
from toolcrib.features.workspace import storage
from toolcrib.features.workspace.trusted import ServiceFiles
from toolcrib.features.workspace.users import UserFolders, is_another_users, make_private
from toolcrib.sandbox.base import BashSettings, SandboxSpec, tmp_aliases
from toolcrib.sandbox.grants import (
    Access,
    Grants,
    PinnedPath,
    open_pinned,
    pinned,
    read_link,
    trace,
    within,
)
from toolcrib.sandbox.launcher import Launcher
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.tool import Finding

# Files share these by a hash, so with few, one owner's long write would hold up another's.
_LOCKS = 1024
_BAD_PATH = {
    errno.EISDIR,
    errno.ENOTDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENXIO,
    errno.EINVAL,
}
# Whom `doctor` tries a per_user profile as. No real user's id is so long.
TRIAL_USER = "doctor" * 40
# `git commit` refuses without an identity. A repository's own setting wins over this one.
_GIT_IDENTITY = "[user]\n\tname = {0}\n\temail = {0}@localhost\n"


def _possible(path: str) -> str:
    if "\0" in path or len(path) > 4096:
        raise ValueError("A path holds no NUL, and has at most 4,096 characters")
    return path


PathText = Annotated[str, AfterValidator(_possible)]


@dataclass(frozen=True, kw_only=True)
class Workspace(SandboxSpec):
    """One owner's folders, and what a path means there, to the file tools as to bash."""

    root: str
    user: str | None
    refused: list[str]
    """For each of the profile's grants that has no effect, the reason."""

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
        code = "INVALID_ARGUMENTS" if error.errno in _BAD_PATH else "UNAVAILABLE"
        raise ToolError(code, f"{error.strerror}: {path or '.'}") from None


class Workspaces:
    """Every method reads the disk, so call it off the event loop."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.users = UserFolders(home)
        self.launcher = Launcher()
        """For bash and for ripgrep. The bash tool closes it."""
        self.settings: Callable[[], BashSettings] = BashSettings
        """`tool_config.bash` as it stands. The bash tool sets this."""
        self._files = ServiceFiles(home)

    def of(self, ctx: Context, *, create: bool = True) -> Workspace:
        """The call's workspace, as the disk stands now. `create` makes its folders if absent."""
        self.home.claim_files(*ctx.owner)
        try:
            own, block = self._own_folders(ctx.profile, ctx.owner.user), ctx.profile.workspace
            workspace = self._grant(own, block.read, block.write, ctx.profile.id, ctx.owner.user)
            if create:
                self._create(workspace, ctx.profile.id)
        except (OSError, ValueError) as error:
            fix = f"Fix `workspace` in profiles/{ctx.profile.id}.yaml"
            raise ToolError("UNAVAILABLE", f"No workspace: {error}. {fix}.") from None
        return workspace

    def for_program(
        self, home: str, tmp: str, user: str | None, read: list[str], write: list[str]
    ) -> SandboxSpec:
        """The folders of a mounted server. Raises ValueError if a grant cannot be given."""
        space = self._grant([home, home, tmp], read, write, None, user)
        if space.refused:
            raise ValueError(f"Its sandbox cannot have this grant: {space.refused[0]}")
        make_private(self.home.workspaces)
        return space

    def for_rules(self, ctx: Context, path: str, need: Access = Access.READ) -> str:
        """The path as rules see it: resolved, and relative to the root where it lies inside.

        Raises ToolError if the caller may not use it so.
        """
        workspace = self.of(ctx, create=False)
        return workspace.relative(workspace.resolve(path, need))

    def quota(self, workspace: Workspace) -> storage.Quota:
        default = None if workspace.user is None else storage.USER_MB
        folders = workspace.root, workspace.home, workspace.tmp
        return storage.Quota(folders, self.settings().max_stored_mb or default)

    def open(self, ctx: Context, path: str) -> BinaryIO:
        """Check a file, and open it for reading."""
        real = self.of(ctx).resolve(path, Access.READ)
        with as_tool_errors(path):
            return open_pinned(real)

    def store(self, ctx: Context, path: str, spool: BinaryIO) -> None:
        """Create or replace a file with what was written to `spool`."""
        with self.changing(ctx, path, create=True, adds=spool.tell()) as entry:
            entry.write(spool)

    @contextmanager
    def changing(
        self, ctx: Context, path: str, *, create: bool = False, adds: int = 0
    ) -> Iterator[PinnedPath]:
        """Check and lock a file for writing. The lock holds across workers.

        `adds` is about how many bytes it will grow by.
        """
        workspace = self.of(ctx)
        real = workspace.resolve(path, Access.WRITE)
        if adds > 0:
            self.quota(workspace).claim(adds)
        lock = FileLock(self.home.data / ".locks" / str(zlib.crc32(os.fsencode(real)) % _LOCKS))
        with as_tool_errors(path), lock, pinned(real, create=create) as entry:
            yield entry

    def hidden(self) -> Grants:
        """What stays out of reach inside a granted folder."""
        paths = [*self._covers(), *self._files.get().sealed, *self.users.roots()]
        return Grants(dict.fromkeys(paths, Access.NONE))

    def is_hidden(self, real: str) -> bool:
        """Whether no grant to another profile could open this path."""
        sealed = any(within(real, path) for path in self._files.get().sealed)
        return sealed or is_another_users(real, None) or self._is_another_profiles(real, None)

    def diagnose(self, profile: Profile) -> list[Finding]:
        subject = f"workspace of {profile.id}"
        try:
            space = self.of(Context(profile, caller=Caller(profile.id, TRIAL_USER)), create=False)
        except ToolError as error:
            return [Finding(subject, "failure", str(error))]
        notes = [f"{why}. So it is not granted." for why in space.refused]
        if profile.per_user and (shared := ", ".join(profile.workspace.write)):
            notes.append(f"All of its users share what is in workspace.write: {shared}.")
        return [Finding(subject, "warning", note) for note in notes]

    def _covers(self) -> list[str]:
        """The folders that are hidden unless a grant names something inside them."""
        paths = [str(self.home.root), os.path.realpath(self.home.workspaces)]
        if self.home.database_url.startswith("sqlite"):
            # The whole folder, since SQLite makes and removes files beside the database.
            database = self.home.database_url.partition(":///")[2].partition("?")[0]
            paths.append(os.path.dirname(os.path.realpath(database)))
        return paths

    def _own_folders(self, profile: Profile, user: str | None) -> list[str]:
        """The root, HOME and TMPDIR."""
        spaces = self.home.workspaces
        root = profile.workspace.root or f"{spaces}/{profile.id}"
        if user is None:
            return [root, *(f"{spaces}/{kind}/{profile.id}" for kind in (".home", ".tmp"))]
        private = f"{self.users.private}/{user_folder(user)}/{profile.id}"
        return [f"{root}/{user_folder(user)}", f"{private}/home", f"{private}/tmp"]

    def _grant(
        self,
        own: list[str],
        read: list[str],
        write: list[str],
        profile: str | None,
        user: str | None,
    ) -> Workspace:
        """With no profile, it is for a mounted server, which has no root and no skills."""
        trusted = self._files.get()
        named = dict.fromkeys([*read, *(trusted.skills if profile else [])], Access.READ)
        named |= dict.fromkeys([*own, *write], Access.WRITE)
        traced = {n: trace(os.path.join(self.home.root, os.path.expanduser(n))) for n in named}
        root, home, tmp = (traced[name][0] for name in own)

        covers, roots = self._covers(), self.users.roots()
        parent = None if user is None or profile is None else os.path.dirname(root)
        if user is None and root in roots:
            if not self.users.release_root(root):
                raise ValueError(f"{root} holds users' folders. Set per_user, or name another root")
            del roots[root]
        elif parent and (os.path.basename(root) != os.path.basename(own[0]) or parent in covers):
            raise ValueError(f"{os.path.dirname(own[0])} cannot hold users' folders")
        paths = [*covers, *trusted.sealed, *roots, *filter(None, [parent])]
        hidden = Grants(dict.fromkeys(paths, Access.NONE))

        refused = {}
        for name, (real, _) in traced.items():
            theirs = name not in own[1:] and self._is_another_profiles(real, profile)
            theirs = theirs or is_another_users(real, user if name in own else None)
            if theirs or real in hidden or any(within(real, path) for path in trusted.sealed):
                refused[name] = f"{name} holds the service's own files, or another agent's"
            elif why := self._files.conflict(real, named[name], trusted, covers):
                refused[name] = f"{name} {why}"

        def granted(names: Iterable[str]) -> Grants:
            return Grants(hidden | {traced[n][0]: named[n] for n in names if n not in refused})

        # The agent can point a link in its own folders anywhere, so such a link grants nothing.
        writable = granted([*own, *write])
        planted = [n for n in named if any(writable.at(k) for k in traced[n][1])]
        refused |= {n: f"{n} passes a symlink that the agent can change" for n in planted}
        grants = granted(sorted(named, key=named.__getitem__))
        grants |= {path: Access.READ for path in trusted.code if grants.at(path) == Access.WRITE}
        for name in own:
            if grants.at(traced[name][0]) < Access.WRITE:
                raise ValueError(refused.get(name, f"{name} holds the service's code or skills"))
            grants[traced[name][0]] = Access.WRITE
        for name in read:
            real = traced[name][0]
            if grants.at(real) == Access.WRITE:
                raise ValueError(refused.get(name, f"{name} is named as read-only and as writable"))
            if writable.at(real) and not os.path.exists(real):
                raise ValueError(f"{name} is to be read-only, but is absent, so bash could make it")
        if profile and parent and parent not in roots:
            self.users.add_root(parent, profile)

        ineffective = [
            why for name, why in refused.items() if grants.at(traced[name][0]) < named[name]
        ]
        links = [link for name in named.keys() - refused.keys() for link in traced[name][1]]
        aliases = {}
        with suppress(ToolError):  # Broken settings stop bash, and need not stop the file tools.
            aliases = tmp_aliases(self.settings().sandbox, grants, [str(self.home.root), *links])
        return Workspace(
            grants,
            root,
            home,
            tmp,
            links=links,
            aliases=aliases,
            root=root,
            user=user,
            refused=ineffective,
        )

    def _is_another_profiles(self, real: str, profile: str | None) -> bool:
        """Whether the path lies in another profile's default folders."""
        spaces = os.path.realpath(self.home.workspaces)
        if not within(real, spaces):
            return False
        owner = os.path.relpath(real, spaces).split(os.sep)[0]
        files = (self.home.profiles / f"{owner}.{suffix}" for suffix in ("yaml", "yml"))
        return owner != profile and (owner.startswith(".") or any(map(Path.exists, files)))

    def _create(self, workspace: Workspace, profile: str) -> None:
        """Make the owner's folders. A root that the operator made keeps its mode."""
        is_ours = workspace.user is not None or not os.path.isdir(workspace.root)
        for folder in (workspace.root, workspace.home, workspace.tmp):
            if not os.path.isdir(folder):
                with pinned(os.path.join(folder, ".gitconfig"), create=True) as entry:
                    if folder == workspace.home:
                        entry.write(_GIT_IDENTITY.format(profile).encode())
        make_private(self.home.workspaces)
        if is_ours:
            make_private(workspace.root)
