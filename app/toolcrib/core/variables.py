"""`${VAR}` and `${env:VAR}` in the settings."""

import os
import re
from collections.abc import Collection
from functools import partial
from typing import Any

from toolcrib.core.jsontext import map_strings

_PLACEHOLDER = re.compile(
    r"\$\{(?:(?:env:)?(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?|input:[\w.-]+)\}", re.ASCII
)


class UnsetVariable(ValueError):
    """A ValueError, so that in a model's validator it fails that entry, with its file and line."""


def expand(value: Any, keep: Collection[str] = (), *, strict: bool = True) -> Any:
    """A JSON value with the service's environment variables filled into its strings, once.

    `${VAR:-default}` is read as a shell reads it. A `${NAME}` with a name in `keep` stays as it is,
    and so does an unset one unless `strict`.
    """
    filled = partial(_PLACEHOLDER.sub, lambda found: _value_of(found, keep, strict))
    return map_strings(value, filled, keys=False)


def variables_in(value: Any) -> dict[str, str]:
    """The variables that `expand` reads for this value. Their names tell which are secrets."""
    names = (found["name"] for found in _PLACEHOLDER.finditer(str(value)))
    return {name: os.environ[name] for name in names if name and name in os.environ}


def _value_of(found: re.Match[str], keep: Collection[str], strict: bool) -> str:
    name, default = found["name"], found["default"]
    if name is None:
        raise UnsetVariable(f"Toolcrib cannot prompt for {found[0]}. Write ${{A_VARIABLE}} instead")
    if name in keep and not found[0].startswith(f"${{env:{name}"):
        return found[0]
    if default is not None:
        return os.environ.get(name) or default
    if strict and name not in os.environ:
        raise UnsetVariable(f"The variable {name} is not set. Set it where the service starts")
    return os.environ.get(name, found[0])
