"""`toolcrib doctor`."""

import asyncio
import json
import logging
import shlex
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolcrib.cli.options import HomeOption
from toolcrib.core.errors import ConfigError, ToolcribError
from toolcrib.core.home import Home
from toolcrib.core.profile import Profile, names_call
from toolcrib.core.secrets import redact
from toolcrib.ops.legacy.importer import not_imported
from toolcrib.toolkit.tool import Finding, Tool

if TYPE_CHECKING:
    from toolcrib.service import Service

CHECK_SECONDS = 60
COLOURS = {"ok": "green", "warning": "yellow", "failure": "red"}


def doctor(
    test_webhook: Annotated[
        bool, typer.Option("--test-webhook", help="Post a message to the webhook.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    folder: HomeOption = None,
) -> None:
    """Check the profiles, the settings, the database and what each allowed tool needs."""
    home = Home.find(folder)
    if not home.profiles.is_dir():
        raise ToolcribError(f"{home.root} has no profiles/. Run 'toolcrib init', or give --home.")
    logging.disable()  # what would be logged is among the findings
    findings = asyncio.run(_examine(home, test_webhook))
    if as_json:
        print(json.dumps([asdict(each) for each in findings], indent=2))
    else:
        for each in findings:
            level = typer.style(f"{each.level:8}", fg=COLOURS[each.level])
            line = f"{level} {each.subject}: {each.detail}"
            typer.echo(line.encode(errors="backslashreplace").decode())
    if failed := dict.fromkeys(each.subject for each in findings if each.level == "failure"):
        raise ToolcribError(f"Mend the failures in: {', '.join(failed)}.")


async def _examine(home: Home, test_webhook: bool) -> list[Finding]:
    from toolcrib.app import create_service
    from toolcrib.ops import doctor as checkup

    service = create_service(home)
    tools = list(service.registry.tools.values())
    try:
        found = _collect("home", partial(checkup.folders, home))
        found += checkup.profiles(service.profiles)
        found += _collect("settings", partial(checkup.settings, service))
        found += _collect("database", lambda: [checkup.database(service.db)])
        if found[-1].level == "ok":
            found += _collect("older files", partial(_older_files, service))
            found += _collect("replicas", partial(checkup.other_homes, home, service.db))
        sound = [entry.profile for entry in service.profiles.entries().values() if entry.profile]
        checks = [
            _check(tool.name, partial(tool.diagnose, users))
            for tool in tools
            if (users := [profile for profile in sound if _allows(profile, tool)])
        ]
        checks.append(_check("tools", service.registry.diagnose))
        checks.append(_check("webhook", partial(checkup.notify, service.settings, test_webhook)))
        for more in await asyncio.gather(*checks):
            found += more
    finally:
        await service.db.close()
    # One fault in the settings comes up in each check that needs them.
    return list(dict.fromkeys(found))


def _allows(profile: Profile, tool: Tool[Any]) -> bool:
    """Also in stasis, which an operator may lift on the strength of this report."""
    return any(names_call(profile.allowed_tools, tool.name, action) for action in tool.actions)


def _older_files(service: "Service") -> Iterable[Finding]:
    home, root = service.home, shlex.quote(str(service.home.root))
    if waiting := not_imported(home, service.db):
        names = ", ".join(str(path.relative_to(home.root)) for path in waiting)
        detail = f"Not imported yet: {names}. Run: toolcrib import {root} --home {root}"
        yield Finding("older files", "warning", detail)


def _collect(subject: str, check: Callable[[], Iterable[Finding]]) -> list[Finding]:
    try:
        return list(check())
    except Exception as error:
        return [_failure(subject, error)]


async def _check(subject: str, check: Callable[[], Awaitable[list[Finding]]]) -> list[Finding]:
    """A check that breaks or hangs hides no other."""
    try:
        return list(await asyncio.wait_for(check(), CHECK_SECONDS))
    except (Exception, SystemExit) as error:
        return [_failure(subject, error)]


def _failure(subject: str, error: BaseException) -> Finding:
    match error:
        case ConfigError():
            return Finding("settings", "failure", str(error))
        case ToolcribError():
            return Finding(subject, "failure", str(error))
        case TimeoutError():
            return Finding(subject, "failure", f"No answer in {CHECK_SECONDS} s. Check its server.")
    return Finding(subject, "failure", redact(f"Its check raised {type(error).__name__}: {error}"))
