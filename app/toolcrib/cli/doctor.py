"""`toolcrib doctor`."""

import asyncio
import json
import logging
from dataclasses import asdict
from typing import Annotated

import typer

from toolcrib.cli.options import HomeOption, find_home
from toolcrib.core.errors import ToolcribError

COLOURS = {"ok": "green", "warning": "yellow", "failure": "red"}


def doctor(
    test_webhook: Annotated[
        bool, typer.Option("--test-webhook", help="Post a message to the webhook.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    folder: HomeOption = None,
) -> None:
    """Check the profiles, the settings, the database and what each allowed tool needs."""
    from toolcrib.app import create_service
    from toolcrib.ops.doctor import examine

    home = find_home(folder)
    if not home.profiles.is_dir():
        raise ToolcribError(f"{home.root} has no profiles/. Run 'toolcrib init', or give --home.")
    logging.disable()  # what would be logged is among the findings
    findings = asyncio.run(examine(create_service(home), test_webhook))
    if as_json:
        print(json.dumps([asdict(each) for each in findings], indent=2))
    else:
        for each in findings:
            level = typer.style(f"{each.level:8}", fg=COLOURS[each.level])
            line = f"{level} {each.subject}: {each.detail}"
            typer.echo(line.encode(errors="backslashreplace").decode())
    if failed := dict.fromkeys(each.subject for each in findings if each.level == "failure"):
        raise ToolcribError(f"Fix the failures in: {', '.join(failed)}.")
