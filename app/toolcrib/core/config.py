"""Reporting a fault in a profile or the settings with its file, line and fix."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import TypeAdapter, ValidationError

from toolcrib.core.errors import ConfigError
from toolcrib.core.files import read_text

T = TypeVar("T")
Where = Sequence[str | int]


@dataclass(frozen=True)
class Source:
    """The text of a file that people edit, under the name that messages give it."""

    name: str
    text: str

    @classmethod
    def read(cls, path: Path) -> "Source":
        """A file that is not there is empty."""
        name = f"{path.parent.name}/{path.name}"
        try:
            return cls(name, read_text(path))
        except FileNotFoundError:
            return cls(name, "")
        except OSError as error:
            raise ConfigError(name, 1, f"{error.strerror}. Let the service read it.") from None

    def fault(self, where: Where, problem: str) -> ConfigError:
        return ConfigError(self.name, self._line(where), problem)

    def json(self) -> Any:
        try:
            return json.loads(self.text.rstrip() or "{}")
        except json.JSONDecodeError as error:
            hint = "JSON needs double quotes, and allows no comments or trailing commas."
            raise ConfigError(self.name, error.lineno, f"{error.msg}. {hint}") from None

    def validate(self, model: type[T], value: Any, under: Where = ()) -> T:
        try:
            return TypeAdapter(model).validate_python(value)
        except ValidationError as error:
            # The value stays out of the message: it may be a password.
            first = error.errors()[0]
            where = [*under, *first["loc"]]
            problem = first["msg"].removeprefix("Value error, ")
            if first["type"] == "missing":
                problem = "This key is required. Add it"
            elif first["type"] in ("model_type", "dict_type"):
                problem = "This should be a mapping of keys to values"
            elif first["type"] == "extra_forbidden":
                problem = "There is no such key. Correct it, or remove it"
            name = ".".join(map(str, where)) or "the file"
            stop = "" if problem.endswith((".", "?")) else "."
            raise self.fault(where, f"{name}: {problem}{stop}") from None

    def _line(self, where: Where) -> int:
        line = 0
        with suppress(yaml.YAMLError, StopIteration, IndexError):
            # JSON is YAML too, but for its tabs.
            node = yaml.compose(self.text.replace("\t", " "), yaml.SafeLoader)
            for step in where:
                if isinstance(node, yaml.MappingNode):
                    key, node = next(pair for pair in node.value if pair[0].value == step)
                    line = key.start_mark.line
                elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
                    node = node.value[step]
                    line = node.start_mark.line
        return line + 1
