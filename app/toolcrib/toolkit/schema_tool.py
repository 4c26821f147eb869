"""A tool with a JSON schema in place of typed actions: a plain class, or a mounted tool."""

from collections.abc import Awaitable, Callable
from copy import deepcopy
from functools import cached_property
from typing import Any

from toolcrib.core.errors import ToolError
from toolcrib.core.jsontext import dumps
from toolcrib.core.profile import Profile
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.schema import Schema, simplify
from toolcrib.toolkit.tool import Action, Tool


class SchemaTool(Tool):
    """Models are shown the schema simplified. Their arguments are held to the original."""

    def __init__(
        self,
        name: str,
        description: str,
        schema: Schema,
        run: Callable[[dict[str, Any], Context], Awaitable[Any]],
        full_name: str | None = None,
        **marks: Any,
    ) -> None:
        self.name = name
        self.full_name = full_name or name
        """A mounted tool's `NAME__tool`, whatever `prefix` it is shown under."""
        self._description = description
        self._schema = schema
        self.actions = {"": Action("", "", simplify(schema), self._check, run, **marks)}

    def describe(self, profile: Profile | None) -> str:
        return self._description

    @cached_property
    def _validator(self) -> Any:
        from jsonschema.validators import Draft202012Validator, validator_for
        from referencing import Registry

        # With a registry of its own, it fetches no `$ref` from the network.
        kind = validator_for(self._schema, default=Draft202012Validator)
        return kind(self._schema, registry=Registry())

    def _check(self, arguments: dict[str, Any]) -> dict[str, Any]:
        from jsonschema.exceptions import best_match

        try:
            fault = best_match(self._validator.iter_errors(arguments))
        except Exception:
            fault = None  # the schema is at fault, or its pattern is not Python's: the tool judges
        if fault is None:
            # The log holds these too, and must not see what the tool does to them.
            return deepcopy(arguments)
        raise self._explain(fault)

    def _explain(self, fault: Any) -> ToolError:
        """Most of the library's messages quote the value, which may be a secret."""
        if fault.validator in ("required", "additionalProperties", "dependentRequired"):
            why = fault.message
        else:
            why = f"This must fit {dumps({fault.validator: fault.validator_value})}"
        field = ".".join(map(str, fault.absolute_path))[:80]
        return self._invalid(self.actions[""], f"{f'{field}: ' if field else ''}{why[:400]}.")


def names_of(tool: Tool[Any]) -> tuple[str, ...]:
    """The names by which a profile can mean this tool. A restriction on any of them holds."""
    if isinstance(tool, SchemaTool) and tool.full_name != tool.name:
        return tool.name, tool.full_name
    return (tool.name,)
