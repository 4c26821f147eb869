"""The checks of `toolcrib doctor`. Each tool checks its own needs, in `diagnose`."""

import asyncio
import os
import re
import shutil
from collections.abc import Callable, Iterator
from inspect import isawaitable
from pathlib import Path
from typing import Any

from toolcrib.calls.events import webhook
from toolcrib.core.errors import ConfigError, ToolcribError, Unavailable
from toolcrib.core.home import Home
from toolcrib.core.profile import Profile, matches_tool
from toolcrib.core.profiles import ProfileEntry
from toolcrib.core.secrets import redact
from toolcrib.core.settings import NAME, SettingsFile
from toolcrib.core.settings_editor import mask
from toolcrib.db import Database, dump
from toolcrib.db.migrate import migrate, revision, revisions
from toolcrib.ops import replicas
from toolcrib.ops.legacy.files import import_advice
from toolcrib.ops.metrics.store import database_size
from toolcrib.service import Service
from toolcrib.toolkit.tool import Finding, Tool

LOW_BYTES = 200 << 20
CHECK_SECONDS = 60


async def examine(service: Service, test_webhook: bool) -> list[Finding]:
    """Run every check. One that breaks or hangs is a failure, and hides no other."""
    home, database, entries = service.home, service.db, service.profiles.entries()
    found = await _run("home", _folders, home)
    found += _profiles(entries)
    found += await _run("settings", _settings, service.settings)
    found += await _run("database", _database, database)
    if found[-1].level == "ok":
        found += await _run("home", _home_against_database, home, database)
        found += await _run("secrets", service.vault.check)
    sound = [entry.profile for entry in entries.values() if entry.profile]
    for more in await asyncio.gather(
        *(
            _run(tool.name, tool.diagnose, allowed_by)
            for tool in service.registry.tools.values()
            if (allowed_by := [profile for profile in sound if _allows(profile, tool)])
        ),
        _run("tools", service.registry.diagnose),
        _run("webhook", _webhook, service.settings, test_webhook),
    ):
        found += more
    await database.close()
    # One fault in the settings comes up in each check that needs them.
    return list(dict.fromkeys(found))


async def _run(subject: str, check: Callable[..., Any], *args: Any) -> list[Finding]:
    """A check gives its findings, or raises its one failure."""
    try:
        if isawaitable(found := check(*args)):
            found = await asyncio.wait_for(found, CHECK_SECONDS)
        return list(found or ())
    except ToolcribError as error:
        subject, detail = "settings" if isinstance(error, ConfigError) else subject, str(error)
    except TimeoutError:
        detail = f"No answer in {CHECK_SECONDS} s. Check its server."
    except (Exception, SystemExit) as error:
        detail = redact(f"Its check raised {type(error).__name__}: {error}")
    return [Finding(subject, "failure", detail)]


def _folders(home: Home) -> Iterator[Finding]:
    for folder in (home.data, home.workspaces, home.config):
        if folder.exists() and not os.access(folder, os.W_OK):
            yield Finding("home", "failure", f"{folder} is read-only. Let this user write to it.")
    if (free := shutil.disk_usage(home.data).free) < LOW_BYTES:
        detail = f"Only {free >> 20} MB are free for {home.data}. Make room, or writes will fail."
        yield Finding("disk", "warning" if free >> 20 else "failure", detail)
    yield from _world_readable(home.data)


def _profiles(entries: dict[str, ProfileEntry]) -> Iterator[Finding]:
    if sound := [name for name, entry in entries.items() if entry.profile]:
        yield Finding("profiles", "ok", ", ".join(sound))
    if not entries:
        yield Finding("profiles", "warning", "There is none. 'toolcrib init' writes the starters.")
    for name, entry in entries.items():
        if entry.fault:
            yield Finding(f"profile {name}", "failure", entry.fault)
        yield from (Finding(f"profile {name}", "warning", each) for each in entry.warnings)


def _settings(file: SettingsFile) -> list[Finding]:
    document = file.document()
    found = [Finding("settings", "failure", each) for each in document.faults()]
    for key in document.unknown_keys():
        if key.only_warns:
            warning = document.source.fault(key.where, key.problem)
            found.append(Finding("settings", "warning", str(warning)))
    if mask(document.data) != document.data:
        found += _world_readable(file.path)
    state = "is sound" if file.path.exists() else "is not there, so the defaults hold"
    return found or [Finding("settings", "ok", f"{NAME} {state}.")]


def _database(database: Database) -> Iterator[Finding]:
    """An older format is left as it is, so that it can still be backed up before the upgrade."""
    try:
        with database.snapshot() as db:
            fault, found = dump.damage(db), revision(db)
    except Unavailable as error:
        if not re.search("malformed|not a database", str(error)):
            raise
        fault = "SQLite cannot read it"
    if fault:
        yield Finding("database", "failure", f"It is damaged ({fault}). Restore a backup.")
    elif found in revisions()[:-1]:
        detail = f"It has the older format {found}. Back it up; 'toolcrib serve' then migrates it."
        yield Finding("database", "warning", detail)
    else:
        migrate(database)
        with database.transaction_for() as db:
            megabytes = database_size(db) / 1e6
        yield Finding("database", "ok", f"{database.kind}, {megabytes:,.1f} MB.")


def _home_against_database(home: Home, database: Database) -> Iterator[Finding]:
    if advice := import_advice(home, database):
        yield Finding("older files", "warning", advice)
    with database.snapshot() as db:
        running = replicas.running(db)
    if running and (problem := replicas.difference(replicas.digests_of(home), running)):
        yield Finding("replicas", "failure", problem)


async def _webhook(file: SettingsFile, send: bool) -> list[Finding]:
    target = file.section(webhook.Notify, "notify")
    if not send:
        is_set = Finding("webhook", "ok", "It is set. --test-webhook posts a message to it.")
        return [is_set] if target.webhook_url else []
    if target.webhook_url is None:
        raise ToolcribError(f"Set notify.webhook_url in {NAME}.")
    notice = {"text": "A test from toolcrib doctor", "event": "test"}
    await webhook.post(target, notice, public_url=None)
    return [Finding("webhook", "ok", "It took a test message.")]


def _world_readable(path: Path) -> Iterator[Finding]:
    if path.exists() and path.stat().st_mode & 0o004:
        why = f"Any user can read {path}, which is a place for secrets."
        yield Finding("secrets", "warning", f"{why} Run: chmod go-rwx {path}")


def _allows(profile: Profile, tool: Tool[Any]) -> bool:
    """Also in stasis, which an operator may lift on the strength of this report."""
    return any(matches_tool(profile.allowed_tools, tool.name, action) for action in tool.actions)
