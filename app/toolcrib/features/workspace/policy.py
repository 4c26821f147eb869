"""The path policy: what a profile's `workspace` block grants, less the service's own files."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, BinaryIO

from filelock import FileLock
from pydantic import AfterValidator

from toolcrib.core.caller import user_folder
from toolcrib.core.errors import ToolError
from toolcrib.core.home import Home
from toolcrib.core.profile import Profile
from toolcrib.features.workspace import storage
from toolcrib.features.workspace.trusted import ServiceFiles, Trusted, exposed_link
from toolcrib.features.workspace.users import UserFolders, is_another_users, make_private
from toolcrib.features.workspace.workspace import Workspace, as_tool_errors
from toolcrib.sandbox.base import BashSettings, SandboxSpec, tmp_aliases
from toolcrib.sandbox.grants import Access, Grants, PinnedPath, open_pinned, pinned, trace, within
from toolcrib.toolkit.context import Context

# Files share these by a hash, so with few, one owner's long write would hold up another's.
_LOCKS = 1024
# `git commit` refuses without an identity. A repository's own setting wins over this one.
_GIT_IDENTITY = "[user]\n\tname = {0}\n\temail = {0}@localhost\n"


def _possible(path: str) -> str:
    if "\0" in path or len(path) > 4096:
        raise ValueError("A path holds no NUL, and has at most 4,096 characters")
    return path


PathText = Annotated[str, AfterValidator(_possible)]


class Workspaces:
    """Every method reads the disk, so call it off the event loop."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.users = UserFolders(home)
        self.settings: Callable[[], BashSettings] = BashSettings
        """`tool_config.bash` as it stands. The bash tool sets this."""
        self._files = ServiceFiles(home)

    def of(self, ctx: Context, *, create: bool = True) -> Workspace:
        """The call's workspace, as the disk stands now. `create` makes its folders if absent."""
        self.home.claim_files(*ctx.owner)
        try:
            workspace = self._build(ctx.profile, ctx.owner.user)
            if create:
                self._create(workspace, ctx.profile.id)
        except (OSError, ValueError) as error:
            fix = f"Fix `workspace` in profiles/{ctx.profile.id}.yaml"
            raise ToolError("UNAVAILABLE", f"No workspace: {error}. {fix}.") from None
        return workspace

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

    def for_program(
        self, home: str, tmp: str, user: str | None, read: list[str], write: list[str]
    ) -> SandboxSpec:
        """The folders of a mounted server. Raises ValueError if a grant cannot be given."""
        space = self._grant([home, home, tmp], read, write, None, user)
        if space.refused:
            raise ValueError(f"Its sandbox cannot have this grant: {space.refused[0]}")
        make_private(self.home.workspaces)
        return SandboxSpec(space.grants, home, home, tmp, links=space.links, aliases=space.aliases)

    def _build(self, profile: Profile, user: str | None) -> Workspace:
        own, block = self._own_folders(profile, user), profile.workspace
        return self._grant(own, block.read, block.write, profile.id, user)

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
        elif (
            user is not None
            and parent
            and (os.path.basename(root) != user_folder(user) or parent in covers)
        ):
            raise ValueError(f"{os.path.dirname(own[0])} cannot hold users' folders")
        paths = [*covers, *trusted.sealed, *roots, *filter(None, [parent])]
        hidden = Grants(dict.fromkeys(paths, Access.NONE))

        refused = {}
        for name, (real, _) in traced.items():
            theirs = name not in own[1:] and self._is_another_profiles(real, profile)
            theirs = theirs or is_another_users(real, user if name in own else None)
            if theirs or real in hidden or any(within(real, path) for path in trusted.sealed):
                refused[name] = f"{name} holds the service's own files, or another agent's"
            elif why := self._conflict(real, named[name], trusted, covers):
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
        return Workspace(root, home, tmp, grants, links, ineffective, user, aliases)

    def _conflict(
        self, real: str, access: Access, trusted: Trusted, covers: list[str]
    ) -> str | None:
        """Why this grant would put a file that the service trusts in the agent's hands."""
        if access == Access.WRITE and (folder := self._files.holder_of(real, trusted)):
            return f"lies in {folder}, which holds the service's code or skills"
        if link := exposed_link(real, access, trusted, covers):
            return f"holds what the service loads as {link.path}. Move that out, or copy it"
        return None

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
