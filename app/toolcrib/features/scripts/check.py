"""Finding a script's unknown names and wrong arguments, before any of its calls runs."""

import ast
import builtins
import keyword
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from toolcrib.core.errors import ToolError, did_you_mean
from toolcrib.core.profile import Profile
from toolcrib.toolkit.tool import Tool

_GIVEN = {*dir(builtins), "ToolError", "previous"}


class Function(NamedTuple):
    """A tool as a script sees it."""

    tool: Tool[Any]
    actions: list[str]


def field_name(given: str) -> str:
    """`from_=` stands for the field `from`, which Python cannot spell as a keyword argument."""
    return given[:-1] if given.endswith("_") and keyword.iskeyword(given[:-1]) else given


def check(code: str, functions: Mapping[str, Function], profile: Profile) -> None:
    """Raise ToolError for the first fault. Syntax is left to the interpreter."""
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    if fault := min(_faults(nodes, functions, profile), default=None):
        line, problem = fault
        raise ToolError("INVALID_ARGUMENTS", f"Line {line}: {problem}", line=line, calls=[])


def _faults(
    nodes: list[ast.AST], functions: Mapping[str, Function], profile: Profile
) -> Iterator[tuple[int, str]]:
    own = {_name_bound_by(node) for node in nodes}
    known = {*own, *functions, *_GIVEN}
    unknown = [node for node in nodes if isinstance(node, ast.Name) and node.id not in known]
    if unknown and "*" not in own:
        first = min(unknown, key=lambda node: node.lineno)
        hint = did_you_mean(first.id, functions) or " It is none of your tools."
        yield first.lineno, f"'{first.id}' is not defined.{hint}"
    tools = functions.keys() - own
    for node in nodes:
        match node:
            case ast.Await(value=ast.Call(func=ast.Name(id=name))) if name in tools:
                yield node.lineno, f"{name}() returns its result at once. Leave 'await' out."
            case ast.Call(func=ast.Name(id=name)) if name in tools:
                if problem := _wrong_arguments(node, functions[name], profile):
                    yield node.lineno, f"{name}() {problem}"


def _name_bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(ctx=ast.Store()):
            return node.id
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
        case ast.arg():
            return node.arg
        case ast.MatchMapping():
            return node.rest
    return getattr(node, "name", None)  # a function, a class, an exception or a capture


def _wrong_arguments(call: ast.Call, function: Function, profile: Profile) -> str | None:
    tool, actions = function
    if call.args:
        return "takes only keywords. Write each argument as name=value."
    if any(each.arg is None for each in call.keywords):
        return None  # with **, they are not known yet
    given = {field_name(each.arg or ""): each.value for each in call.keywords}
    default = ast.Constant(tool.default_action)
    chosen = ast.Constant("") if "" in actions else given.pop(tool.selector, default)
    if not isinstance(chosen, ast.Constant):
        return None
    name = chosen.value
    if not isinstance(name, str) or name not in actions:
        return f"needs {tool.selector}= one of: {', '.join(actions)}."
    schema = tool.actions[name].schema
    fields, fixed = schema.get("properties", {}), profile.fixed_arguments(tool.name, name)
    is_open = schema.get("additionalProperties", not fields)
    if not is_open and (unknown := given.keys() - fields.keys()):
        hint = did_you_mean(min(unknown), fields) or f" It takes: {', '.join(fields) or 'none'}."
        return f"has no argument '{min(unknown)}'.{hint}"
    if missing := {*schema.get("required", ())} - given.keys() - fixed.keys():
        return f"needs the argument '{min(missing)}'."
    return None
