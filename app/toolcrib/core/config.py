"""Checking a profile or the settings, and reporting a fault with its file, line and fix."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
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

UNKNOWN_KEY_FIX = "Move or remove it, or start it with 'x-' if it is your own."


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
        return {
            key: cls.if_blank[key] if value is None else value
            for key, value in check_keys(cls, data, cls.ignored_keys).items()
            if value is not None or key in cls.if_blank
        }


def check_keys(model: type[BaseModel], data: Any, ignored: Collection[str] = ()) -> Any:
    """A validator that refuses an unknown key, and drops the owner's and the `ignored` ones."""
    if not isinstance(data, dict):
        return data
    known = {*model.model_fields, *(field.alias for field in model.model_fields.values())} - {None}
    for key in map(str, data):
        if key not in known and key not in ignored and not key.startswith("x-"):
            context = {"key": key[:80], "fix": _fix_for(key, model, data)}
            raise PydanticCustomError("unknown_key", "There is no key '{key}'. {fix}", context)
    return {key: value for key, value in data.items() if key in known}


def _fix_for(key: str, model: type[BaseModel], given: Collection[str]) -> str:
    """Name the nearest key. It may belong one level further in."""
    paths = {it.alias or name: it.alias or name for name, it in model.model_fields.items()}
    for name, field in model.model_fields.items():
        for inner in getattr(field.annotation, "model_fields", ()):
            paths.setdefault(inner, f"{name}.{inner}")
    # One that is given too is named only for a plain typo: `disallowed_tools` is none.
    absent = paths.keys() - (set(given) - {key})
    if meant := nearest(key, paths, cutoff=0.92) or nearest(key, absent, cutoff=0.7):
        return f"Did you mean '{paths[meant]}'?"
    return UNKNOWN_KEY_FIX


class _Loader(yaml.SafeLoader):
    """Refuses what PyYAML reads in silence, and which could drop or invert a restriction."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = set()
        for key, _ in node.value:
            if str(key.value) in keys:
                problem = f"'{key.value}' is given twice. Keep one of them"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            keys.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """Keep as text what YAML would change, such as 01234, 3.10 or NO, for its field to read."""
        value = super().construct_object(node, deep)
        is_changed = isinstance(value, int | float) and str(value).lower() != node.value.lower()
        return node.value if is_changed else value

    def scan_tag(self) -> Any:
        # `! seen(x)` would be read as `seen(x)`.
        problem = 'YAML reads a value that starts with "!" as a tag. Put the whole value in quotes'
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())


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

    def yaml(self) -> Any:
        try:
            return yaml.load(self.text, _Loader)
        except yaml.MarkedYAMLError as error:
            # A scanner's context is the value at fault. A parser's is all of the list or mapping.
            start = error.context_mark if isinstance(error, yaml.scanner.ScannerError) else None
            mark = start or error.problem_mark
            problem = ", ".join(filter(None, [error.context, error.problem]))
            raise ConfigError(self.name, mark.line + 1 if mark else 1, f"{problem}.") from None
        except (yaml.YAMLError, ValueError) as error:
            # Not str(error) of a reader's fault: it quotes the text, which may hold a secret.
            raise self.fault([], f"{getattr(error, 'reason', error)}. Quote that value.") from None

    def json(self) -> Any:
        def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            for key, count in Counter(key for key, _ in pairs).items():
                if count > 1:
                    line = self.text.count("\n", 0, self.text.rfind(f'"{key}"')) + 1
                    raise ConfigError(self.name, line, f"'{key}' is given twice. Keep one of them.")
            return dict(pairs)

        try:
            return json.loads(self.text.rstrip() or "{}", object_pairs_hook=once_each)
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
