"""`toolcrib login`."""

import asyncio
import secrets
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from toolcrib.auth import audit
from toolcrib.auth.vault import Vault
from toolcrib.cli.options import HomeOption, opened
from toolcrib.core.errors import ToolcribError, did_you_mean
from toolcrib.core.home import Home
from toolcrib.core.settings import SettingsFile
from toolcrib.sources.settings import ServerSettings, read_entries, safe_name

if TYPE_CHECKING:
    from mcp.client.oauth import UserAuth


_PASTED_REDIRECT = "http://127.0.0.1:8765/{issuer_hash}/callback"


def login(
    home: HomeOption,
    server: Annotated[str, typer.Argument(help="The server's name under mcp_servers.")],
    paste: Annotated[
        bool, typer.Option("--paste", help="Use a browser on another machine.")
    ] = False,
    forget: Annotated[bool, typer.Option("--forget", help="Revoke and delete the login.")] = False,
) -> None:
    """Log in to a mounted MCP server by OAuth. A running service needs no restart."""
    home.prepare()
    settings = _settings_of(server, home)
    with opened(home.database_url) as db, asyncio.Runner() as loop:
        try:
            said = loop.run(_run(Vault(home, db), safe_name(server), settings, paste, forget))
            with db.transaction() as writing:
                act = "connection.ended" if forget else "connection.made"
                audit.record(writing, audit.at_command_line(), act, server)
        finally:
            loop.run(db.close())
    print(f"{server}: {said}")


def _settings_of(server: str, home: Home) -> ServerSettings:
    entries = read_entries(SettingsFile(home.settings).document())
    entry = entries[name].settings if (name := safe_name(server)) in entries else None
    if isinstance(entry, ToolcribError):
        raise entry
    if not isinstance(entry, ServerSettings):
        hint = did_you_mean(server, entries) or " Add it to mcp_servers in the settings."
        raise ToolcribError(f"There is no MCP server '{server}'.{hint}")
    if not entry.url:
        raise ToolcribError(f"'{server}' is a program, with no login. Give its key in \"env\".")
    return entry


async def _run(vault: Vault, name: str, settings: ServerSettings, paste: bool, forget: bool) -> str:
    from mcp.client import oauth

    from toolcrib.sources.login import explained, login_of

    await vault.update()
    with explained(name, settings):
        auth = login_of(vault, name, settings)
        if forget:
            revoked = await auth.delete_tokens()
            return f"the login is deleted{', and revoked' if revoked else ''}."
        if paste:
            await _authorize_by_hand(auth, settings.oauth.redirect_uri or _PASTED_REDIRECT)
        else:
            await oauth.authorize_in_browser(auth)
        return "logged in."


async def _authorize_by_hand(auth: "UserAuth", redirect_uri: str) -> None:
    session = secrets.token_hex(16)
    request = await auth.start_authorization(session_id=session, redirect_uri=redirect_uri)
    print(f"Open this URL: {request.url}", file=sys.stderr)
    print("You end on a page that does not load. Paste its address here:", file=sys.stderr)
    await auth.finish_authorization(sys.stdin.readline().strip(), session_id=session)
