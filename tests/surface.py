"""The names that the manual must have: commands, variables, and keys of profiles and settings."""

import re
import tempfile
import typing
from pathlib import Path

import typer
from pydantic import BaseModel

from tests.harness import ROOT
from toolcrib import cli
from toolcrib.app import create_service
from toolcrib.core.home import Home
from toolcrib.core.profile import Profile
from toolcrib.sources.settings import ServerSettings

INTERNAL = {"TOOLCRIB_MOUNTED_BY"}


def keys_of(kind, prefix=""):
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        for key, field in kind.model_fields.items():
            name = key.removesuffix("_")  # as `except_` stands for a keyword
            yield prefix + name
            yield from keys_of(field.annotation, f"{prefix}{name}.")
    for inner in typing.get_args(kind):
        yield from keys_of(inner, prefix)


def commands(command, name):
    yield name
    yield from (f"{name} {opt}" for each in command.params for opt in each.opts if opt[0] == "-")
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def surface():
    with tempfile.TemporaryDirectory() as folder:
        service = create_service(Home(Path(folder)))
    sections = {".".join(where): model for where, model in service.sections().items()}
    del sections["mcp_servers"], sections["mcpServers"], sections["servers"]
    sections |= {"mcp_servers.*": ServerSettings}
    source = "".join(path.read_text("utf-8") for path in (ROOT / "app").rglob("*.py"))
    return {
        "commands": sorted(commands(typer.main.get_command(cli.app), "toolcrib")),
        "variables": sorted(
            set(re.findall(r'"((?:TOOLCRIB|SEARXNG)_[A-Z_]+)"', source)) - INTERNAL
        ),
        "profile": sorted(set(keys_of(Profile)) - {"id"}),
        "settings": sorted(
            {k for name, model in sections.items() for k in keys_of(model, f"{name}.")}
        ),
    }
