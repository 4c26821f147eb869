"""Scopes, and which of them a caller may read and change."""

import re
from pathlib import PurePath
from typing import NamedTuple
from urllib.parse import quote, unquote

from toolcrib.core.caller import Caller, Owner
from toolcrib.core.errors import ToolError
from toolcrib.core.placeholders import PLACEHOLDER, fill
from toolcrib.core.profile import Profile
from toolcrib.db.rows import digest


class Scope(NamedTuple):
    """A set of memories. Scopes of one name are separate if any other field differs."""

    name: str
    user: str | None = None
    folder: str | None = None
    filled_from: str | None = None
    """Its name's template, with the values: `org/{group=acme}`. So no id spells another scope."""

    @property
    def key(self) -> str:
        return digest(self if self.filled_from else self[:3])

    @property
    def group(self) -> str | None:
        found = re.search(r"\{group=([^}]*)\}", self.filled_from or "")
        return unquote(found[1]) if found else None

    def filled(self, caller: Caller) -> "Scope":
        if not (names := PLACEHOLDER.findall(self.name)):
            return self
        # Clients choose their conversations' ids, so two users may name the same one.
        user = caller.user if "user" in names or "conversation" in names else None
        origin = PLACEHOLDER.sub(lambda it: f"{{{it[1]}={quote(fill(it[0], caller))}}}", self.name)
        return Scope(fill(self.name, caller), user, fill(self.folder, caller), origin)


def listed_scopes(profile: Profile) -> dict[str, Scope]:
    """What the profile reads, by the names that it lists. Placeholders are not filled."""
    scopes = {name: Scope(name) for name in profile.memory.scopes}
    for name, folder in profile.memory.folders.items():
        scopes[name] = Scope(name, folder=PurePath(folder).as_posix())
    return scopes | ({profile.id: Scope(profile.id)} if profile.per_user else {})


def writable_names(profile: Profile) -> list[str]:
    """Those of the listed names that the profile may change."""
    allowed = profile.memory.write
    if allowed is None:
        allowed = [profile.id] if profile.per_user else profile.memory.scopes
    scopes = listed_scopes(profile).values()
    return [scope.name for scope in scopes if scope.name in allowed and scope.folder is None]


class ScopeAccess:
    """One caller's scopes. Every read and change of the tool starts here.

    Raises ToolError if a placeholder has no value in this call.
    """

    def __init__(self, profile: Profile, caller: Caller) -> None:
        listed = {name: each.filled(caller) for name, each in listed_scopes(profile).items()}
        if profile.per_user:
            listed[profile.id] = Scope(profile.id, Owner.of_data(profile, caller).user)
        # A call names a scope as filled or as listed. Where two are alike, the listed name wins.
        self._by_name = {scope.name: scope for scope in listed.values()} | listed
        self._readable = list(listed.values())
        writable = writable_names(profile)
        self.changeable = [listed[name] for name in writable]
        # A user's note never goes to a shared scope unasked.
        is_own = profile.per_user or profile.id in writable or not writable
        self.default = profile.id if is_own else writable[0]

    def readable(self, name: str | None = None) -> list[Scope]:
        """The scope of this name, or else all."""
        if name is None:
            return self._readable
        if name not in self._by_name:
            yours = ", ".join(scope.name for scope in self._readable) or "none"
            raise ToolError("PERMISSION_DENIED", f"No scope '{name[:80]}' is yours: use {yours}.")
        return [self._by_name[name]]

    def writable(self, name: str | None = None) -> Scope:
        """The scope of this name, or else the default."""
        (scope,) = self.readable(name or self.default)
        if scope not in self.changeable:
            raise self.read_only(scope.name)
        return scope

    def name_of(self, name: str | None) -> str:
        """The filled name of this scope, or else of the default. An unknown name stays."""
        name = name or self.default
        return self._by_name[name].name if name in self._by_name else name

    def read_only(self, name: str) -> ToolError:
        yours = ", ".join(scope.name for scope in self.changeable) or "none"
        message = f"The scope '{name}' is read-only. You may change: {yours}."
        return ToolError("PERMISSION_DENIED", message)

    def may_change(self, scope_key: str) -> bool:
        return any(scope.key == scope_key for scope in self.changeable)
