"""Who holds a credential, and what it reaches."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from toolcrib.core.errors import RequestError


def _is_no_decider(role: str) -> str:
    if role in (USER, ANY_APPROVER):
        raise ValueError(f"'{role}' has its own meaning in a rule's 'by'. Take another name")
    return role


Kind = Literal["profile", "user", "approver", "auditor", "operator", "metrics", "oauth"]
USER, ANY_APPROVER = "user", "approver"
"""The two deciders of a held call that are no roles."""
Role = Annotated[str, Field(pattern=r"^[\w.-]{1,100}$"), AfterValidator(_is_no_decider)]


@dataclass(frozen=True, slots=True)
class Identity:
    kind: Kind
    name: str
    """A profile's id, or the name of an operator, approver or auditor."""
    id: str | None = None
    """The key's id, or the token's issuer."""
    user: str | None = None
    """The one user that it acts for."""
    profiles: tuple[str, ...] | None = None
    """The profiles that it is limited to. None for an operator, or an approver of all."""
    claims: Mapping[str, Any] | None = None
    conversation: str | None = None
    group: str | None = None
    roles: tuple[str, ...] = ()
    token: str | None = field(default=None, repr=False)

    @property
    def person(self) -> str:
        """Its name in a record that outlasts its user's erasure."""
        return USER if self.user else self.name

    @property
    def signature(self) -> str:
        """Tells the deciders of one call apart, also two of the same name."""
        return f"{self.id} {self.person}"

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

    def acts_as(self, deciders: Iterable[str]) -> list[str]:
        """Those of a held call's deciders for whom it may speak. Only a user speaks for a user."""
        if self.kind == "operator":
            return [each for each in deciders if each != USER]
        if self.kind == "approver":
            return [each for each in deciders if each in (ANY_APPROVER, *self.roles)]
        return [each for each in deciders if each == USER and self.user]


OPERATOR = Identity("operator", "operator", "operator")


class Unauthorized(RequestError):
    def __init__(self, message: str, status: int = 401) -> None:
        super().__init__(status, "UNAUTHORIZED" if status == 401 else "FORBIDDEN", message)
        self.headers: dict[str, str] = {}
