"""`toolcrib mcp`."""

import asyncio
import logging.config
import signal
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from toolcrib.calls.call import Call
from toolcrib.cli.options import HomeOption
from toolcrib.core import logs
from toolcrib.core.caller import Caller
from toolcrib.core.home import Home
from toolcrib.core.profiles import Profiles


def mcp(
    profile: Annotated[str, typer.Argument(help="The profile whose tools are served.")],
    folder: HomeOption = None,
) -> None:
    """Serve one profile as MCP over stdio, for a desktop client. Needs no server and no key."""
    home = Home.find(folder)
    home.start()
    Profiles(home.profiles).get(profile)
    logging.config.dictConfig(logs.configuration())
    # The SDK reads stdin on a thread that Python would wait for, and so ignore Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(_serve(home, profile))


async def _serve(home: Home, profile: str) -> None:
    from mcp import stdio_server

    from toolcrib.api.mcp.server import mcp_server
    from toolcrib.app import create_service

    async with stdio_server() as (reader, writer):
        # The user's tools load in here, where what they print cannot reach the client.
        with redirect_stdout(sys.stderr):
            service = create_service(home)
            server = mcp_server(
                service, lambda _: Call(Caller(profile), service.profiles.get(profile), "", None)
            )
            async with service.running():
                await server.run(reader, writer, server.create_initialization_options())
