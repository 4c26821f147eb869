"""The commands that run the service: `serve` over HTTP, and `mcp` over stdio."""

import asyncio
import logging.config
import os
import shlex
import signal
import socket
import sys
from contextlib import redirect_stdout
from functools import partial
from typing import Annotated

import typer

from toolcrib.auth.keyring import operator_key
from toolcrib.calls.deadlines import GRACE_SECONDS
from toolcrib.calls.policy import refusal
from toolcrib.cli.options import HomeOption, opened
from toolcrib.core import logs
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolcribError
from toolcrib.core.home import Home
from toolcrib.core.profiles import Profiles
from toolcrib.ops.legacy.files import import_advice


def serve(
    home: HomeOption,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="How many processes serve.")] = 1,
    root_path: Annotated[str, typer.Option(help="The sub-path behind a proxy.")] = "",
    no_auth: Annotated[
        bool, typer.Option("--no-auth", help="Need no keys. Loopback only.")
    ] = False,
    log_format: Annotated[
        logs.Format, typer.Option(envvar="TOOLCRIB_LOG_FORMAT", help="The form of each log line.")
    ] = "text",
    log_level: Annotated[
        logs.Level,
        typer.Option(envvar="TOOLCRIB_LOG_LEVEL", help="debug has a line for each call."),
    ] = "info",
) -> None:
    """Migrate the database, and serve."""
    import uvicorn
    from uvicorn.supervisors import Multiprocess

    from toolcrib.api.connection import Connection
    from toolcrib.api.gate import is_loopback
    from toolcrib.cli.worker import worker_app

    if no_auth and not is_loopback(host):
        raise ToolcribError(
            f"--no-auth would open every tool to {host}. Drop it, or use 127.0.0.1."
        )
    home.start()
    operator_key(home)
    with home.occupied(), opened(home.database_url) as database:
        advice = import_advice(home, database)
    listener = _listen(host, port)
    print(_greeting(home, host, listener.getsockname()[1], no_auth), flush=True)
    if advice:
        print(advice, flush=True)

    config = uvicorn.Config(
        partial(worker_app, home, no_auth, root_path),
        factory=True,
        workers=workers,
        lifespan="on",
        http=Connection,
        # psycopg refuses the loop that uvicorn would take on Windows.
        loop="asyncio:SelectorEventLoop" if sys.platform == "win32" else "auto",
        ws="none",
        log_config=logs.configuration(log_format, log_level),
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=GRACE_SECONDS + 2,
        timeout_worker_healthcheck=60,
    )
    if workers > 1:
        Multiprocess(config, sockets=[listener]).run()
        return
    # Uvicorn raises the signal again once it has stopped, and a clean stop should exit with 0.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    server = uvicorn.Server(config)
    server.run(sockets=[listener])
    if not server.started:
        raise ToolcribError("The service could not start. The log above says why.")


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise ToolcribError(
            f"Cannot listen on {host}:{port}: {cause}. Change --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _greeting(home: Home, host: str, port: int, no_auth: bool) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    base = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    # The line names where the key is, as this output may end up in a log.
    from_env = os.environ.get("TOOLCRIB_OPERATOR_KEY", "").strip()
    key = "$TOOLCRIB_OPERATOR_KEY" if from_env else f"$(cat {shlex.quote(str(home.operator_key))})"
    curl = "curl" if no_auth else f'curl -H "Authorization: Bearer {key}"'
    trial = f"{base}/profiles"
    for entry in Profiles(home.profiles).entries().values():
        if entry.profile and not refusal(entry.profile, "echo", "", in_burst=False):
            trial += f"""/{entry.profile.id}/tools/echo -d '{{"message": "hello"}}'"""
            break
    return (
        f"Toolcrib serves {home.root}\n"
        f"  Docs:     {base}/docs\n"
        f"  Console:  {base}/console\n"
        f"Try:\n  {curl} {trial}\n"
    )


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
    asyncio.run(_stdio(home, Caller(profile, user, group=checked_name(group or "", "--group"))))


async def _stdio(home: Home, caller: Caller) -> None:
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
