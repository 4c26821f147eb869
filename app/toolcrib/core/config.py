"""Checking a profile or the settings, and reporting a fault with its file, line and fix."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from toolcrib.core.errors import ConfigError, nearest
from toolcrib.core.files import read_text

T = TypeVar("T")
Where = Sequence[str | int]


class StrictModel(BaseModel):
    """A mapping in a profile or the settings. An unknown key is a fault, but for `x-` keys."""

    model_config = ConfigDict(
        coerce_numbers_to_str=True, allow_inf_nan=False, hide_input_in_errors=True, defer_build=True
    )

    ignored_keys: ClassVar[frozenset[str]] = frozenset()
    """Other programs' keys, which are known to restrict nothing."""
    if_blank: ClassVar[dict[str, Any]] = {}
    """A null counts as absent, except for these keys, where it stands for the value given here."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = {field.alias or name for name, field in cls.model_fields.items()}
        for key in map(str, data):
            if key not in known and key not in cls.ignored_keys and not key.startswith("x-"):
                context = {"key": key[:80], "fix": _fix_for(key, cls)}
                raise PydanticCustomError("unknown_key", "There is no key '{key}'. {fix}", context)
        return {
            key: cls.if_blank[key] if value is None else value
            for key, value in data.items()
            if key in known and (value is not None or key in cls.if_blank)
        }


def _fix_for(key: str, model: type[BaseModel]) -> str:
    """Name the nearest key, which may belong one level further in."""
    paths = {name: name for name in model.model_fields}
    for name, field in model.model_fields.items():
        for inner in getattr(field.annotation, "model_fields", ()):
            paths.setdefault(inner, f"{name}.{inner}")
    if meant := nearest(key, paths):
        return f"Did you mean '{paths[meant]}'?"
    return "Move or remove it, or start it with 'x-' if it is your own."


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
            if first["type"] == "unknown_key":
                raise self.fault([*where, first["ctx"]["key"]], problem) from None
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
