"""`toolcrib mcp`."""

import asyncio
import logging.config
import signal
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from toolcrib.cli.options import HomeOption, opened
from toolcrib.core import logs
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolcribError
from toolcrib.core.home import Home
from toolcrib.core.profiles import Profiles


def mcp(
    home: HomeOption,
    profile: Annotated[str, typer.Argument(help="The profile whose tools are served.")],
    user: Annotated[str | None, typer.Option(metavar="ID", help="Whom the calls are for.")] = None,
    group: Annotated[str | None, typer.Option(metavar="ID", help="That user's group.")] = None,
) -> None:
    """Serve one profile as MCP over stdio, for a desktop client. Needs no server and no key."""
    from toolcrib.api.access import checked_name

    if user is not None and checked_name(user, "--user") is None:
        raise ToolcribError("--user is empty. Give the user's id, or leave the option out.")
    home.start()
    Profiles(home.profiles).get(profile)
    with opened(home.database_url):
        pass  # inside the SDK's task group, a refusal would come out as a traceback
    logging.config.dictConfig(logs.configuration())
    # The SDK reads stdin on a thread that Python would wait for, and so ignore Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(_serve(home, Caller(profile, user, group=checked_name(group or "", "--group"))))


async def _serve(home: Home, caller: Caller) -> None:
    from mcp import stdio_server

    from toolcrib.api.mcp.server import stdio_server_for
    from toolcrib.app import create_service

    async with stdio_server() as (reader, writer):
        # The user's tools load in here, where what they print cannot reach the client.
        with redirect_stdout(sys.stderr):
            service = create_service(home)
            server = stdio_server_for(service, caller)
            async with service.running():
                await server.run(reader, writer, server.create_initialization_options())
