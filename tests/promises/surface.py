"""Everything that a program may rely on. Run this module to save it as released."""

import inspect
import json
import re
import tempfile
import typing
from importlib.metadata import version
from pathlib import Path

import typer
from pydantic import BaseModel

import toolcrib
from tests.harness import ROOT
from toolcrib import cli
from toolcrib.app import app_for, create_service
from toolcrib.core.home import Home
from toolcrib.core.profile import Profile
from toolcrib.sources.mcp.settings import ServerSettings

RELEASED = sorted(Path(__file__).parent.glob("released*.json"))
# Only the service itself uses these.
INTERNAL = {
    *(f"Tool.{name}" for name in ("actions", "choose", "invoke", "repair", "validate")),
    *(
        "Tool.settings_file",
        "Tool.settings_model",
        "Context.gone",
        "Context.client",
        "Context.owner",
    ),
    *("Caller.bound", "File.reference", "File.as_json", "TOOLCRIB_MOUNTED_BY"),
}
PROSE = {"description", "summary", "title", "example", "examples", "tags", "info"}


def keys_of(kind, prefix=""):
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            yield prefix + name
            yield from keys_of(field.annotation, f"{prefix}{name}.")
    for inner in typing.get_args(kind):
        yield from keys_of(inner, prefix)


def commands(command, name):
    yield name
    yield from (f"{name} {opt}" for each in command.params for opt in each.opts if opt[0] == "-")
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def python_names():
    for name in toolcrib.__all__:
        thing = getattr(toolcrib, name)
        yield name
        members = [*vars(thing), *getattr(thing, "__annotations__", ())]
        if inspect.isclass(thing) and name != "Args":
            yield from (f"{name}.{member}" for member in members if member[0] != "_")
        elif inspect.isfunction(thing):
            yield from (f"{name}({each})" for each in inspect.signature(thing).parameters)


def without_prose(node, names_fields=False):
    if isinstance(node, dict):
        kept = {key: value for key, value in node.items() if names_fields or key not in PROSE}
        return {key: without_prose(value, key == "properties") for key, value in kept.items()}
    return [without_prose(item) for item in node] if isinstance(node, list) else node


def surface():
    with tempfile.TemporaryDirectory() as folder:
        service = create_service(Home(Path(folder)))
    tools, app = service.registry.tools.values(), app_for(service)
    sections = {".".join(where): model for where, model in service.sections().items()}
    del sections["mcp_servers"], sections["mcpServers"]
    sections |= {"mcp_servers.*": ServerSettings}
    source = "".join(path.read_text("utf-8") for path in (ROOT / "app").rglob("*.py"))
    return {
        "python": sorted(set(python_names()) - INTERNAL),
        "commands": sorted(commands(typer.main.get_command(cli.app), "toolcrib")),
        "variables": sorted(
            set(re.findall(r'"((?:TOOLCRIB|SEARXNG)_[A-Z_]+)"', source)) - INTERNAL
        ),
        "profile": sorted(set(keys_of(Profile)) - {"id"}),
        "settings": sorted(
            {k for name, model in sections.items() for k in keys_of(model, f"{name}.")}
        ),
        "tools": {
            tool.name: {name: without_prose(action.schema) for name, action in tool.actions.items()}
            for tool in tools
        },
        "openapi": without_prose(app.openapi()),
    }


def breaks(released, now, where=""):
    """Whatever was released and has gone or changed, and whatever has become required."""
    if isinstance(released, dict) and isinstance(now, dict):
        is_argument = where.startswith("/tools") and isinstance(now.get("required"), list)
        if is_argument and not set(now["required"]) <= set(released.get("required", ())):
            yield f"{where}/required"
        for key, value in released.items():
            if key != "required" or not where.startswith("/tools"):
                yield from breaks(value, now.get(key), f"{where}/{key}")
    elif isinstance(released, list) and isinstance(now, list):
        for item in released:
            if all(any(breaks(item, other, where)) for other in now):
                yield f"{where}: {item}"
    elif released != now:
        yield where or "/"


if __name__ == "__main__":
    now = surface()
    if broken := [each for path in RELEASED for each in breaks(json.loads(path.read_text()), now)]:
        raise SystemExit("\n".join(["These were released, and must stay:", *broken]))
    target = Path(__file__).with_name(f"released-{version('toolcrib')}.json")
    target.write_text(json.dumps(now, indent=1, sort_keys=True) + "\n")
