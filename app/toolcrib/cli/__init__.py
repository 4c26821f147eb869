"""The `toolcrib` command.

The web stack and the MCP SDK are imported inside the commands that use them, since either would
double the start of all the others.
"""

import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from toolcrib.cli import data, keys, login, serve, setup
from toolcrib.core.errors import ToolcribError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(serve.serve)
app.command()(setup.init)
app.add_typer(keys.app, name="keys")
app.command("import")(data.import_)
app.command()(data.export)
app.command()(serve.mcp)
app.command()(login.login)
app.command()(setup.manifest)
app.command()(setup.model)
app.command()(setup.doctor)
app.command()(setup.test)
app.command()(setup.pin)
app.command()(data.backup)
app.command()(data.restore)
app.command()(data.vacuum)


@app.callback(invoke_without_command=True)
def toolcrib(
    show: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """A self-hosted service that gives LLM agents their tools."""
    if show:
        print(version("toolcrib"))
        raise typer.Exit


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # file names, in an ASCII locale
    try:
        app(prog_name="toolcrib")
    except ToolcribError as error:
        sys.exit(f"toolcrib: {error}")
    except OSError as error:
        sys.exit(f"toolcrib: {f'{error.filename}: {error.strerror}' if error.filename else error}")
