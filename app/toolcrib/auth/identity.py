"""Who holds a credential, and what it reaches."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from toolcrib.core.errors import RequestError

Kind = Literal["profile", "user", "approver", "operator", "metrics", "oauth"]


@dataclass(frozen=True, slots=True)
class Identity:
    kind: Kind
    name: str
    """A profile's id, or the name of an operator or approver."""
    id: str | None = None
    """The key's id, or the token's issuer."""
    user: str | None = None
    """The one user that it acts for."""
    profiles: tuple[str, ...] | None = None
    """The profiles that it is limited to. None for an operator, or an approver of all."""
    claims: Mapping[str, Any] | None = None
    conversation: str | None = None
    group: str | None = None
    token: str | None = field(default=None, repr=False)

    def reaches(self, profile_id: str) -> bool:
        """Whether it may use this profile's agent routes."""
        if self.kind in ("profile", "user", "oauth"):
            return profile_id in (self.profiles or ())
        return self.kind == "operator"

    def oversees(self, profile_id: str) -> bool:
        """Whether it may decide this profile's held calls, and answer its messages."""
        if self.kind == "approver":
            return self.profiles is None or profile_id in self.profiles
        return self.kind == "operator"


OPERATOR = Identity("operator", "operator", "operator")


class Unauthorized(RequestError):
    def __init__(self, message: str, status: int = 401) -> None:
        super().__init__(status, "UNAUTHORIZED" if status == 401 else "FORBIDDEN", message)
        self.headers: dict[str, str] = {}
