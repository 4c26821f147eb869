"""A version of a memory, as a line of the JSONL vault."""

from functools import cached_property
from typing import Annotated, Any, NamedTuple

from toolcrib.core import times
from toolcrib.core.profile import Names
from toolcrib.db.columns import Encoded, json_text
from toolcrib.db.rows import Count, IfValid, Instant, Line, Name, digest, new_id
from toolcrib.features.memory.scopes import Scope


class Stored(NamedTuple):
    digest: str
    line: Encoded


class MemoryLine(Line):
    id: Name
    version: Count = 1
    created_at: Instant
    updated_at: Instant | None = None
    deleted_at: Instant | None = None
    expires_at: Annotated[Instant | None, IfValid] = None
    scope: Name
    per_user: Annotated[bool | None, IfValid] = None
    """Whether the scope is that of `user` alone. Without this, `user` means nothing to us."""
    user: Annotated[Name | None, IfValid] = None
    thread: Annotated[str | None, IfValid] = None
    """A digest of the user and the conversation that wrote it."""
    category: str = "other"
    tags: Names = []
    tier: str = "canon"
    topic_id: str | None = None
    source: str | None = None
    text: str

    def model_post_init(self, context: Any) -> None:
        if self.per_user and self.user is None:
            raise ValueError("user: a memory that is per_user must name its user")

    @property
    def place(self) -> Scope:
        return Scope(self.scope, self.user if self.per_user else None)

    @cached_property
    def stored(self) -> Stored:
        return Stored(digest(self.original), Encoded(json_text(self.original)))

    @cached_property
    def text_digest(self) -> str:
        return digest_of(self.text)

    def next(self, **changes: Any) -> "MemoryLine":
        """The version after this one. It keeps every key, those that we do not know included."""
        stamp = {"version": self.version + 1, "updated_at": times.iso(times.now())}
        row = {**self.original, **stamp, **changes}
        if changes.get("expires_at", "") is None:
            del row["expires_at"]
        return MemoryLine.of(row)


def digest_of(text: str) -> str:
    """The same for texts that are duplicates of each other."""
    return digest(text.strip())


def first_version(scope: Scope, **fields: Any) -> MemoryLine:
    start = {"id": new_id(), "version": 1, "created_at": times.iso(times.now())}
    start |= {"updated_at": None, "deleted_at": None}
    usual = {"tier": "canon", "source": "tool", "category": "other", "tags": []}
    whose = {} if scope.user is None else {"per_user": True, "user": scope.user}
    return MemoryLine.of({**start, **usual, "scope": scope.name, **whose, **fields})
