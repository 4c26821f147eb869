"""A tool with a JSON schema in place of typed actions: a plain class, or a mounted tool."""

import re
from collections.abc import Awaitable, Callable
from copy import deepcopy
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolError
from toolcrib.core.jsontext import dumps
from toolcrib.core.profile import Profile
from toolcrib.toolkit.context import Context
from toolcrib.toolkit.repair import Repairer, invalid
from toolcrib.toolkit.schema import Schema, rewrite, simplify
from toolcrib.toolkit.tool import Action, Tool

if TYPE_CHECKING:
    from toolcrib.toolkit.schema_check import Checker


class SchemaTool(Tool):
    """Models are shown the schema simplified. Their arguments are held to the original."""

    repairer = Repairer
    is_pinned = False
    """Whether the operator has accepted its definition, and so its hints, with `toolcrib pin`."""

    def __init__(
        self,
        name: str,
        description: str,
        schema: Schema,
        run: Callable[[dict[str, Any], Context], Awaitable[Any]],
        simplified: Schema | None = None,
        **marks: Any,
    ) -> None:
        self.name = name
        self._description = description
        self.schema = schema
        shown = simplified or simplify(schema)
        self.actions = {"": Action("", "", shown, self._check, run, **marks)}

    def describe(self, profile: Profile | None) -> str:
        return self._description

    def as_seen_by(self, profile: Profile, caller: Caller) -> "SchemaTool | None":
        """A server may show each user another definition of this tool, or none."""
        return self

    def check_caller(self, caller: Caller) -> None:
        """Raise ToolError if the call lacks a user, group or conversation that the tool needs."""

    @cached_property
    def _checker(self) -> "Checker":
        from toolcrib.toolkit.schema_check import Checker  # takes 0.1 s

        return Checker(self._standard_schema(), str(self.schema.get("$schema", "")))

    def _standard_schema(self) -> Schema:
        has_flags = bool(re.search("draft-0[34]", str(self.schema.get("$schema"))))
        schema: Schema = rewrite(self.schema, partial(standardized, has_flags=has_flags))
        return schema

    def _check(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            fault = self._checker.fault_in(arguments)
        except TimeoutError:
            message = "These arguments take too long to check against the schema. Send less."
            raise invalid(message) from None
        except Exception as error:
            # The first line names the broken part. Later ones quote the arguments.
            why = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:120]}"
            message = f"The schema of {self.name} cannot be checked, so it did not run ({why})."
            raise ToolError("UNAVAILABLE", f"{message} Its author must fix it.") from None
        if fault is not None:
            raise self._explain(fault)
        # The log holds these too, and must not see what the tool does to them.
        return deepcopy(arguments)

    def _explain(self, fault: Any) -> ToolError:
        """Most of the library's messages quote the value, which may be a secret."""
        if fault.validator in ("required", "additionalProperties", "dependentRequired"):
            why = fault.message
        else:
            why = f"This must fit {dumps({fault.validator: fault.validator_value})}"
        field = ".".join(map(str, fault.absolute_path))[:80]
        return self._invalid(self.actions[""], f"{f'{field}: ' if field else ''}{why[:400]}.")


def standardized(node: Schema, has_flags: bool = False) -> Schema:
    """Translate OpenAPI 3.0's spellings, which many tools' schemas use.

    `has_flags` is for drafts 3 and 4, where `exclusiveMinimum` is rightly a boolean.
    """
    node.pop("$schema", None)  # a reference to it would bring back the stock keywords
    if node.get("nullable") is True and isinstance(node.get("type"), str):
        node["type"] = [node["type"], "null"]
        if isinstance(node.get("enum"), list):
            node["enum"] = [*node["enum"], None]
    for flag, bound in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")]:
        is_flag = not has_flags and isinstance(node.get(flag), bool)
        if is_flag and node.pop(flag) and bound in node:
            node[flag] = node.pop(bound)
    return node
