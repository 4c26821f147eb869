"""The four kinds of JSONL file."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from toolcrib.db import Connection
from toolcrib.db.rows import Line
from toolcrib.features.inbox import store as inbox
from toolcrib.features.memory import store as memories
from toolcrib.features.tasks import jsonl as tasks
from toolcrib.ops.legacy import denials


@dataclass(frozen=True)
class Format:
    name: str
    path: str
    keys: frozenset[str]
    """The keys that identify a row as being of this format."""
    line: type[Line]
    save: Callable[[Connection, Sequence[Any]], Counter[str]]
    export: Callable[[Connection], Iterator[dict[str, Any]]]
    assign_ids: Callable[[Iterable[Any]], Iterator[Any]] = iter
    user_of: Callable[[Any], str | None] = attrgetter("user_id")


FORMATS = [
    Format(
        "tasks",
        "data/shared/task_inbox.jsonl",
        frozenset({"id", "profile", "task"}),
        tasks.TaskLine,
        tasks.save,
        tasks.export,
    ),
    Format(
        "inbox",
        "data/shared/creator_inbox.jsonl",
        frozenset({"id", "from", "subject"}),
        inbox.MessageLine,
        inbox.save,
        inbox.export,
    ),
    Format(
        "memories",
        "data/memory/vault.jsonl",
        frozenset({"id", "scope", "text"}),
        memories.MemoryLine,
        memories.save,
        memories.export,
        user_of=lambda line: line.place.user,
    ),
    Format(
        "boundary_events",
        "data/shared/boundary_events.jsonl",
        frozenset({"requested_capability", "timestamp"}),
        denials.DenialLine,
        denials.save,
        denials.export,
        denials.with_ids,
    ),
]


def recognise(rows: Sequence[dict[str, Any]], file_name: str) -> Format | None:
    """The format that most of these rows have. Files get renamed, so the name is a fallback."""
    for each in FORMATS:
        if rows and 2 * sum(each.keys <= row.keys() for row in rows) >= len(rows):
            return each
    return next((each for each in FORMATS if each.path.endswith(f"/{file_name.lower()}")), None)
