"""Print docs/tools.md: python scripts/describe_tools.py > docs/tools.md"""

import json
import tempfile
from pathlib import Path

from toolcrib.app import create_service
from toolcrib.core.home import Home
from toolcrib.toolkit.schema import listed

INTRODUCTION = """\
# The tools

<!-- Made by scripts/describe_tools.py, from the definitions that models see. -->

A tool with several actions takes one in `action` (`continuation_update`, in `mode`). Allow one
alone as `tool.action`. Arguments in bold are required. [Results](results.md) shows what comes back.
"""
HEAD = "| Action | Effect | Arguments | Does |\n|---|---|---|---|"


def argument(name, field, required):
    kind = " / ".join(field.get("enum", ())) or field.get("type", "any")
    default = f" = {json.dumps(field['default'])}" if field.get("default") else ""
    note = f" {field['description']}" if "description" in field else ""
    return f"{f'**`{name}`**' if required else f'`{name}`'} ({kind}{default}){note}"


def section(tool):
    yield f"\n## {tool.name}\n\n{tool.describe(None)}\n"
    if "" not in tool.actions:
        yield HEAD
    for action in tool.actions.values():
        required = action.schema.get("required", ())
        fields = sorted(listed(action.schema).items(), key=lambda pair: pair[0] not in required)
        arguments = [argument(name, field, name in required) for name, field in fields]
        if action.name:
            cells = [f"`{action.name}`", action.effect, "<br>".join(arguments), action.description]
            yield f"| {' | '.join(cell.replace('|', '&#124;') for cell in cells)} |"
        else:
            yield "\n".join([*(f"- {each}" for each in arguments), f"- Effect: {action.effect}"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        tools = create_service(Home(Path(folder))).registry.tools.values()
        print(INTRODUCTION + "\n".join(line for tool in tools for line in section(tool)))
