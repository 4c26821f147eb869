"""Commands for what agents may do: `test` and `pin`."""

import asyncio
import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from toolcrib.cli.options import HomeOption
from toolcrib.core import times
from toolcrib.core.errors import ToolcribError


def test(
    home: HomeOption,
    profile: Annotated[str | None, typer.Argument(help="Default: every profile.")] = None,
    replay: Annotated[
        str | None,
        typer.Option(
            metavar="WINDOW",
            help="Instead, list the logged calls, as of the last 7d, that would now be decided "
            "otherwise.",
        ),
    ] = None,
) -> None:
    """Check the profiles and run their tests, with no server, database or network."""
    from toolcrib.app import create_service
    from toolcrib.ops import trials

    try:
        since = None if replay is None else times.now() - times.span(replay)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--replay") from None
    if since is not None:
        if home.lacks_database:
            raise ToolcribError(f"{home.root} has no database, and so no calls to replay.")
        home.prepare()
    logging.disable()  # what would be logged is among the faults
    with TemporaryDirectory() as data:
        scratch = trials.ScratchHome(home.root, Path(data))
        service = create_service(scratch if since is None else home)
        service.settings.needs_variables = False
        if asyncio.run(trials.run(service, scratch, profile, since)):
            raise typer.Exit(1)


def pin(
    home: HomeOption,
    mount: Annotated[str | None, typer.Argument(help="Default: every mount.")] = None,
) -> None:
    """Accept the mounted tools as they are now, and write them to config/tools.lock.json."""
    from toolcrib.app import create_service
    from toolcrib.ops import pinning

    logging.disable()
    home.prepare()
    asyncio.run(pinning.pin(create_service(home), mount))
