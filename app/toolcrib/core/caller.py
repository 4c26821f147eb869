"""Who makes a call, and whose data it reaches."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

from toolcrib.core.errors import RequestError
from toolcrib.core.profile import Profile

NAME_CHARS = 200
"""The longest id of a user, a group or a conversation."""


@dataclass(frozen=True, slots=True)
class Caller:
    """The identity behind a call. It never comes from a tool's arguments."""

    profile: str
    user: str | None = None
    _: KW_ONLY
    group: str | None = None
    """The user's organisation."""
    conversation: str | None = None
    key: str | None = None
    """The id of the key, or the issuer of the token."""
    claims: Mapping[str, Any] = field(default_factory=dict)
    token: str | None = field(default=None, repr=False, compare=False)
    """The JWT itself, for a mount to exchange. It is never stored."""
    bound: bool = False
    """Whether the credential is this user's own, and so can name no other user or group."""
    confirms_by_mcp: bool = False
    """Whether a user's own key came over MCP. The agent may read it, so it confirms nothing."""
    user_is_unfilled: bool = False
    """Whether the request named its user by a blank or a `{{placeholder}}`. It may only list."""


class Owner(NamedTuple):
    """Whose rows and files these are. Stores take one, so that none can forget the user."""

    profile: str
    user: str | None = None
    """None for what all of the profile's callers share."""

    @classmethod
    def of_data(cls, profile: Profile, caller: Caller) -> "Owner":
        """The owner of memories, workspaces and the like: the user, if the profile is per_user."""
        if caller.user_is_unfilled:
            message = "The user is blank, or a placeholder that the client left unfilled."
            raise RequestError(400, "BAD_REQUEST", f"{message} Give an id in Toolcrib-User.")
        if not profile.per_user:
            return cls(profile.id)
        if caller.user is None:
            message = f"'{profile.id}' is per_user. Name the user in the Toolcrib-User header."
            raise RequestError(400, "BAD_REQUEST", message)
        return cls(profile.id, caller.user)

    @classmethod
    def of_calls(cls, profile: Profile, caller: Caller) -> "Owner":
        """The owner of calls, idempotency keys and replies: also the user of a user's key."""
        owner = cls.of_data(profile, caller)
        return cls(profile.id, caller.user) if caller.bound else owner

    def sees(self, profile: str, user: str | None) -> bool:
        """Whether a row recorded for this profile and user is this owner's to read."""
        return profile == self.profile and self.user in (None, user)


def is_unfilled(name: str) -> bool:
    """Whether an id is blank, or a `{{placeholder}}` that a client left as it was."""
    return re.fullmatch(r"\s*(\{\{.*\}\}\s*)?", name) is not None


def user_folder(user: str) -> str:
    """A folder name that is safe and distinct on every file system, whatever the id holds."""
    return "u-" + hashlib.sha256(user.encode(errors="surrogatepass")).hexdigest()[:32]
