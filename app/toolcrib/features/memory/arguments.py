"""The arguments of the `memory` tool's actions."""

from typing import Annotated, Literal

from pydantic import Field, PrivateAttr, SkipValidation, StringConstraints

from toolcrib.core.errors import ToolError
from toolcrib.features.memory.edits import Note
from toolcrib.toolkit.schema import Unlisted
from toolcrib.toolkit.tool import Args, NotBlank

Text = Annotated[str, Field(max_length=8000), NotBlank]
Label = Annotated[str, Field(max_length=200)]
Category = Annotated[str, StringConstraints(max_length=40, to_lower=True, strip_whitespace=True)]
Tags = Annotated[list[Label], Field(max_length=100)]


class Where(Args):
    scope: str | None = None
    category: Category | None = None
    tags: Tags | None = None


class WhereAndWhen(Where):
    since: str | None = None
    """ISO 8601, as are until and expires_at."""
    until: str | None = None


class Adding(Args):
    _notes: list[Note | ToolError] | None = PrivateAttr(None)
    """Worked out once, for the rules and then for the action."""


class Add(Where, Adding):
    text: Text
    source: Label | None = None
    tier: Literal["canon", "register"] | None = None
    topic_id: Label | None = None
    replaces: str | None = None
    expires_at: str | None = None


class BulkAdd(Adding):
    # Each is validated alone, so that one bad item does not cost the rest.
    memories: list[SkipValidation[Add]] = Field(max_length=1000)
    scope: Annotated[str | None, Unlisted] = None


class Search(WhereAndWhen):
    query: str = Field(max_length=8000)
    limit: int = Field(10, ge=1, le=1000)


class Newest(WhereAndWhen):
    limit: int | None = Field(None, ge=1, le=1000)
    cursor: str | None = None


class Update(Args):
    memory_id: str
    text: Text | None = None
    category: Category | None = None
    tags: Tags | None = None
    scope: Annotated[str | None, Unlisted] = None


class One(Args):
    memory_id: str


class BulkDelete(Args):
    memory_ids: list[str] = Field(max_length=1000)
