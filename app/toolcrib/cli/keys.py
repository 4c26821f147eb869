"""`toolcrib keys`."""

import sys
from typing import Annotated

import typer

from toolcrib.auth import keys
from toolcrib.cli.options import HomeOption, opened
from toolcrib.core.errors import ToolcribError
from toolcrib.core.home import Home
from toolcrib.core.profiles import Profiles

app = typer.Typer(no_args_is_help=True, help="Make, list and revoke API keys.")


@app.command()
def create(
    profile: Annotated[str | None, typer.Argument(help="The profile that the key reaches.")] = None,
    operator: Annotated[
        str | None, typer.Option(metavar="NAME", help="Make a named operator key instead.")
    ] = None,
    metrics: Annotated[bool, typer.Option("--metrics", help="Make a key for /metrics.")] = False,
    folder: HomeOption = None,
) -> None:
    """Print a new key. Only its hash is kept, so it cannot be shown again."""
    home = Home.find(folder)
    if sum(map(bool, (profile, operator, metrics))) != 1:
        raise ToolcribError("Give one of: a profile's id, --operator NAME, --metrics.")
    home.start()
    if profile:
        Profiles(home.profiles).get(profile)
    kind: keys.Kind = "profile" if profile else "operator" if operator else "metrics"
    with opened(home.database_url) as database, database.transaction() as db:
        made = keys.create(db, kind, profile or operator or "metrics")
    print(made["key"])
    print(f"To end it: toolcrib keys revoke {made['id']}", file=sys.stderr)


@app.command("list")
def list_(folder: HomeOption = None) -> None:
    """Print each key's id, kind, time of making and name."""
    with opened(Home.find(folder).database_url) as database, database.snapshot() as db:
        for key in map(keys.view, keys.every(db)):
            print(f"{key['id']}  {key['kind']:8}  {key['created_at'][:19]}Z  {key['name']}")


@app.command()
def revoke(key_id: Annotated[str, typer.Argument(metavar="ID")], folder: HomeOption = None) -> None:
    """End a key. A running server refuses it within two seconds."""
    with opened(Home.find(folder).database_url) as database, database.transaction() as db:
        if not keys.revoke(db, key_id):
            raise ToolcribError("No key has that id. 'toolcrib keys list' shows them.")
    print(f"revoked {key_id}")
