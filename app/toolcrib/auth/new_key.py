"""A request for a key, from the API, the console or the command line."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from toolcrib.auth import keys
from toolcrib.auth.identity import Kind
from toolcrib.core.caller import NAME_CHARS, is_unfilled
from toolcrib.core.profiles import Profiles
from toolcrib.db import Connection
from toolcrib.toolkit.tool import NotBlank

Name = Annotated[str, Field(max_length=100), NotBlank]


class NewKey(BaseModel):
    model_config = ConfigDict(extra="forbid")

    profile: str | None = None
    user: str | None = Field(
        None, max_length=NAME_CHARS, description="With `profile`: the one user that it acts for."
    )
    operator: Name | None = None
    approver: Name | None = Field(None, description="It reaches approvals and the inbox only.")
    profiles: list[str] | None = Field(
        None, min_length=1, description="With `approver`: whose calls it decides. Default: all."
    )
    metrics: bool = False
    expires_in: float | None = Field(None, gt=0, le=100 * 365 * 86_400, description="Seconds.")
    label: str | None = Field(None, max_length=200)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.profile, self.operator, self.approver, self.metrics))) != 1:
            raise ValueError("Give one of: a profile, operator, approver or metrics")
        if "user" in self.model_fields_set:
            # A null from a caller's slip must not become a key that can name every user.
            if is_unfilled(self.user or ""):
                raise ValueError("user is empty. Name one, or leave it out for a profile's key")
            if not self.profile:
                raise ValueError("A user's key needs a profile")
        if self.profiles and not self.approver:
            raise ValueError("Only an approver's key takes a list of profiles")
        return self

    def check(self, known: Profiles) -> None:
        """Raises if a profile that it names is missing or broken."""
        for profile in [self.profile] if self.profile else self.profiles or []:
            known.get(profile, suggest=True)

    def create(self, db: Connection) -> dict[str, Any]:
        both: dict[str, Any] = {"expires_in": self.expires_in, "label": self.label or None}
        if self.profile:
            kind: Kind = "user" if self.user else "profile"
            return keys.create(db, kind, self.profile, user_id=self.user, **both)
        if self.approver:
            return keys.create(db, "approver", self.approver, profiles=self.profiles, **both)
        if self.operator:
            return keys.create(db, "operator", self.operator, **both)
        return keys.create(db, "metrics", "metrics", **both)
