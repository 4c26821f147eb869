"""What the memory tool's actions take."""

from contextlib import suppress
from datetime import date
from typing import Annotated, Literal

from pydantic import Field, SkipValidation, StringConstraints

from toolcrib.core import times
from toolcrib.toolkit.repair import invalid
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


class Add(Where):
    text: Text
    source: Label | None = None
    tier: Literal["canon", "register"] | None = None
    topic_id: Label | None = None
    replaces: str | None = None
    expires_at: str | None = None


class BulkAdd(Args):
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


def instant(field: str, text: str | None, zone: str) -> int | None:
    """Parse a time. A date alone is the start of that day for `since`, and otherwise its end."""
    if text is None:
        return None
    if field != "since":
        with suppress(ValueError):
            text = f"{date.fromisoformat(text.strip())}T23:59:59.999999"
    try:
        return times.parse(text, zone)
    except ValueError:
        example = "2026-03-14 or 2026-03-14T09:30"
        raise invalid(f"{field}: write a date or a time in ISO 8601, such as {example}.") from None


def expiry(text: str | None, zone: str) -> str | None:
    """`expires_at` as it is stored."""
    return times.iso(instant("expires_at", text, zone))
