"""`toolcrib keys`."""

import sys
from typing import Annotated

import typer
from pydantic import ValidationError

from toolcrib.auth import audit, keys, vault
from toolcrib.auth.keys import NewKey
from toolcrib.cli.options import HomeOption, opened, transaction
from toolcrib.core.errors import ToolcribError, explain
from toolcrib.core.profiles import Profiles

app = typer.Typer(no_args_is_help=True, help="Make, list and revoke API keys.")

_DETAILS = ("user", "group", "profiles", "roles", "label", "expires_at", "last_used_at")


@app.command()
def create(
    home: HomeOption,
    profile: Annotated[str | None, typer.Argument(help="The profile that the key reaches.")] = None,
    user: Annotated[
        str | None, typer.Option(metavar="ID", help="Limit a profile's key to this one user.")
    ] = None,
    group: Annotated[str | None, typer.Option(metavar="ID", help="That user's group.")] = None,
    operator: Annotated[
        str | None, typer.Option(metavar="NAME", help="Make a named operator key instead.")
    ] = None,
    approver: Annotated[
        str | None, typer.Option(metavar="NAME", help="Make a key for approvals and the inbox.")
    ] = None,
    profiles: Annotated[
        list[str] | None,
        typer.Option("--profile", metavar="ID", help="Limit an approver to this. Repeatable."),
    ] = None,
    roles: Annotated[
        list[str] | None,
        typer.Option("--role", metavar="ROLE", help="Give an approver this role. Repeatable."),
    ] = None,
    auditor: Annotated[
        str | None, typer.Option(metavar="NAME", help="Make a key that reads calls and the audit.")
    ] = None,
    metrics: Annotated[bool, typer.Option("--metrics", help="Make a key for /metrics.")] = False,
    expires_in: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Default: it never expires.")
    ] = None,
    label: Annotated[str | None, typer.Option(help="A note, shown in the list of keys.")] = None,
) -> None:
    """Print a new key. Only its hash is kept, so it cannot be shown again."""
    kind = {"profile": profile, "operator": operator, "approver": approver, "auditor": auditor}
    limits = {"user": user, "group": group, "profiles": profiles, "roles": roles}
    given = {**kind, **limits, "metrics": metrics, "expires_in": expires_in, "label": label}
    try:
        new = NewKey.model_validate({k: v for k, v in given.items() if v is not None})
    except ValidationError as error:
        raise ToolcribError(explain(error)) from None
    home.start()
    new.check(Profiles(home.profiles))
    with transaction(home) as db:
        made = new.create(db, audit.at_command_line())
    print(made["key"])
    print(f"To end it: toolcrib keys revoke {made['id']}", file=sys.stderr)


@app.command("list")
def list_(home: HomeOption) -> None:
    """Print each key's id, kind, time of creation and name, then its limits, label and last use."""
    home.prepare()
    with opened(home.database_url) as database, database.snapshot() as db:
        for key in map(keys.view, keys.every(db)):
            more = "".join(f"  {name}={key[name]!r}" for name in _DETAILS if key[name])
            print(f"{key['id']}  {key['kind']:8}  {key['created_at'][:19]}Z  {key['name']}{more}")


@app.command()
def revoke(key_id: Annotated[str, typer.Argument(metavar="ID")], home: HomeOption) -> None:
    """End a key. A running server refuses it within two seconds."""
    with transaction(home) as db:
        if not keys.revoke(db, key_id, audit.at_command_line()):
            raise ToolcribError("No key has that id. 'toolcrib keys list' shows them.")
    print(f"revoked {key_id}")


@app.command()
def reinstate(profile: str, home: HomeOption) -> None:
    """Let a profile's keys work again, after its file was missing for a while."""
    Profiles(home.profiles).get(profile, suggest=True)
    with transaction(home) as db:
        if not keys.reinstate(db, profile):
            raise ToolcribError(f"No key of '{profile}' is suspended.")
        audit.record(db, audit.at_command_line(), "key.reinstated", profile=profile)
    print(f"reinstated the keys of {profile}")


@app.command()
def forget_secrets(home: HomeOption) -> None:
    """Delete every stored secret and login, after the key that encrypts them is lost."""
    typer.confirm("Delete every user's secrets and every login to a mount?", abort=True)
    with transaction(home) as db:
        audit.record(db, audit.at_command_line(), "secrets.forgotten")
        print(f"deleted {vault.forget_all(db)}")
