"""Scopes, and which of them a caller may read and change."""

from pathlib import PurePath
from typing import NamedTuple

from toolcrib.core.caller import Owner
from toolcrib.core.errors import ToolError
from toolcrib.core.profile import Profile
from toolcrib.db.rows import digest


class Scope(NamedTuple):
    """A set of memories. Scopes of one name are separate if their users or folders differ."""

    name: str
    user: str | None = None
    folder: str | None = None

    @property
    def key(self) -> str:
        return digest(self)


def folder_scopes(profile: Profile) -> list[Scope]:
    folders = profile.memory.folders.items()
    return [Scope(name, folder=PurePath(folder).as_posix()) for name, folder in folders]


def scopes_of(profile: Profile, user: str | None) -> dict[str, Scope]:
    """What the profile reads, by name. With `per_user`, the scope of its own name is the user's."""
    scopes = {name: Scope(name) for name in profile.memory.scopes}
    scopes |= {scope.name: scope for scope in folder_scopes(profile)}
    if profile.per_user:
        scopes[profile.id] = Scope(profile.id, user)
    return scopes


def writable_names(profile: Profile) -> list[str]:
    allowed = profile.memory.write
    if allowed is None:
        allowed = [profile.id] if profile.per_user else profile.memory.scopes
    scopes = scopes_of(profile, None).values()
    return [scope.name for scope in scopes if scope.name in allowed and scope.folder is None]


class ScopeAccess:
    """One caller's scopes. Every read and change of the tool starts here."""

    def __init__(self, profile: Profile, owner: Owner) -> None:
        self._scopes = scopes_of(profile, owner.user)
        self._writable = writable_names(profile)
        # A user's note never goes to a shared scope unasked.
        is_own = profile.per_user or profile.id in self._writable or not self._writable
        self.default = profile.id if is_own else self._writable[0]

    def readable(self, name: str | None = None) -> list[Scope]:
        """The scope of this name, or else all."""
        if name is None:
            return list(self._scopes.values())
        if name not in self._scopes:
            yours = ", ".join(self._scopes) or "none"
            raise ToolError("PERMISSION_DENIED", f"No scope '{name[:80]}' is yours: use {yours}.")
        return [self._scopes[name]]

    def writable(self, name: str | None = None) -> Scope:
        """The scope of this name, or else the default."""
        (scope,) = self.readable(name or self.default)
        if not self.may_change(scope.name):
            raise self.read_only(scope.name)
        return scope

    def read_only(self, name: str) -> ToolError:
        yours = ", ".join(self._writable) or "none"
        return ToolError(
            "PERMISSION_DENIED", f"The scope '{name}' is read-only. You may change: {yours}."
        )

    def may_change(self, name: str) -> bool:
        return name in self._writable
