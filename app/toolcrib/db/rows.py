"""What the stores share: ids, sizes, and rows of the older files."""

import hashlib
import json
import random
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SkipValidation,
    ValidationError,
    WrapValidator,
)
from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    LargeBinary,
    Row,
    Select,
    cast,
    func,
    select,
)

from toolcrib.core import times

Rows = Sequence[Row[*tuple[Any, ...]]]
AnyRow = Row[*tuple[Any, ...]]
AnySelect = Select[*tuple[Any, ...]]

ROW_BYTES = 500
"""About what a row's ids, times and index entries take."""

# Ids need not be secret, and `os.urandom` is slower, since it gives up the GIL.
_random = random.Random()
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def new_id() -> str:
    """An id of 80 bits. A store must still fail on a collision, as a unique index does.

    Ids made within 65 ms start alike, so a commit rewrites one page of an index, not many.
    """
    return f"{times.now() >> 16 & 0xFFF:03x}{_random.getrandbits(68):017x}"


def random_tail() -> str:
    return f"{_random.getrandbits(36):09x}"


def digest(value: Any) -> str:
    """The same for equal JSON values, whatever the order of their keys."""
    data, hashed = _canonical(value).encode(), hashlib.blake2b(digest_size=12)
    # hashlib drops the GIL for over 2,047 bytes. A thread that does so in a loop takes it back
    # before the event loop wakes, and restarts the loop's wait for its turn each time.
    for start in range(0, len(data), 2047):
        hashed.update(data[start : start + 2047])
    return hashed.hexdigest()


def total_bytes(db: Connection, texts: Sequence[Column[str]], *where: ColumnElement[bool]) -> int:
    """The size of these columns in the rows that match, and ROW_BYTES for the rest of each row."""
    on_sqlite = db.dialect.name == "sqlite"  # which has octet_length only from 3.43
    sizes = (
        func.length(cast(t, LargeBinary)) if on_sqlite else func.octet_length(t) for t in texts
    )
    row_size = sum(func.coalesce(size, 0) for size in sizes) + ROW_BYTES
    return int(db.scalar(select(func.sum(row_size)).where(*where)) or 0)


def _instant(value: Any) -> int:
    try:
        return times.parse(value)
    except (ValueError, AttributeError):
        raise ValueError("write a time in ISO 8601, such as 2026-02-12T09:00:00Z") from None


Instant = Annotated[int, BeforeValidator(_instant)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Count = Annotated[int, Field(ge=0, le=10**9)]


def _if_valid(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError:
        return None


IfValid = WrapValidator(_if_valid)
"""Marks a key that the older format lacks. Its rows may use that key for something else."""


class Line(BaseModel):
    """A row of the older files: the fields that we use, and the whole row as it came."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    always: ClassVar[Sequence[str]] = ()
    """Keys that a new row has even when they are empty."""
    original: SkipValidation[dict[str, Any]]

    @classmethod
    def of(cls, row: dict[str, Any]) -> Self:
        # Older runtimes wrote null, or an empty time, where they had no value.
        given = {k: v for k, v in row.items() if v is not None and (v or not k.endswith("_at"))}
        return cls.model_validate({**given, "original": row})

    @classmethod
    def export(cls, stored: AnyRow) -> dict[str, Any]:
        """The imported row with only what has changed since written over it, or a new one."""
        before = stored.original and cls.of(stored.original)
        row = dict(stored.original or {})
        for name, field in cls.model_fields.items():
            key, value = field.alias or name, getattr(stored, name)
            changed = value != getattr(before, name) if before else value or key in cls.always
            if IfValid in field.metadata:
                changed = value is not None and (changed or not before)
            if changed and name != "original":
                row[key] = times.iso(value) if name.endswith("_at") else value
        return row
