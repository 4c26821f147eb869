"""`config/settings.json`. Each part is checked alone: a fault stops only what needs that part."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from pydantic import Field

from toolcrib.core.config import Source, StrictModel
from toolcrib.core.errors import ConfigError
from toolcrib.core.files import Watched, write_atomically

T = TypeVar("T")
NAME = "config/settings.json"


class Retention(StrictModel):
    calls_days: float | None = Field(None, gt=0, le=36_500)
    """By default nothing is deleted, so a settings file that is briefly empty loses no rows."""
    ended_days: float | None = Field(None, gt=0, le=36_500)
    """For deleted and expired memories, ended tasks, and messages that wait for nobody."""


class Cors(StrictModel):
    origins: list[str] = []


@dataclass
class Document:
    source: Source
    data: dict[str, Any]
    _sections: dict[Any, Any] = field(default_factory=dict)

    def section(self, model: type[T], *where: str) -> T:
        if (model, where) not in self._sections:
            value: Any = self.data
            for depth, key in enumerate(where):
                value = self.source.validate(dict, value, where[:depth]).get(key)
                value = {} if value is None else value
            self._sections[model, where] = self.source.validate(model, value, where)
        section: T = self._sections[model, where]
        return section


class SettingsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._watched = Watched(lambda: [path], lambda _: _load(path))

    def document(self, *, now: bool = False) -> Document:
        document = self._watched.get(now=now)
        if isinstance(document, ConfigError):
            raise document.with_traceback(None)
        return document

    def section(self, model: type[T], *where: str) -> T:
        """The part under these keys, as it stands now. Raises ConfigError."""
        return self.document().section(model, *where)

    def update(self, change: Callable[[Document], None]) -> None:
        """Let `change` edit a document's `data` in place, and save it unless `change` raises."""
        with FileLock(f"{self.path}.lock"):
            current = self.document(now=True)
            draft = Document(current.source, json.loads(json.dumps(current.data)))
            change(draft)
            text = json.dumps(draft.data, indent=2, ensure_ascii=False) + "\n"
            write_atomically(self.path, text.encode(errors="backslashreplace"), mode=0o600)
        self._watched.get(now=True)


def _load(path: Path) -> Document | ConfigError:
    try:
        source = Source.read(path)
        return Document(source, source.validate(dict, source.json()))
    except ConfigError as error:
        return error
