"""Reporting a fault in a profile or the settings with its file, line and fix."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import yaml
from pydantic import TypeAdapter, ValidationError

from toolcrib.core.errors import ConfigError

T = TypeVar("T")
Where = Sequence[str | int]


@dataclass(frozen=True)
class Source:
    """The text of a YAML or JSON file, under the name that messages give it."""

    name: str
    text: str

    def fault(self, where: Where, problem: str) -> ConfigError:
        return ConfigError(self.name, self._line(where), problem)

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
            name = ".".join(map(str, where)) or "the file"
            raise self.fault(where, f"{name}: {problem.rstrip('.')}.") from None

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
