"""What `toolcrib doctor` checks of the home itself. Each tool checks its own needs."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from toolcrib.calls.events import webhook
from toolcrib.core.errors import ToolcribError, Unavailable, nearest
from toolcrib.core.home import Home
from toolcrib.core.masking import mask
from toolcrib.core.profiles import Profiles
from toolcrib.core.settings import NAME, SettingsFile
from toolcrib.db import Database, dump
from toolcrib.db.migrate import migrate, revision, revisions
from toolcrib.ops import replicas
from toolcrib.ops.metrics import store as figures
from toolcrib.service import SECTIONS, Service
from toolcrib.toolkit.tool import Finding

LOW_BYTES = 200 << 20


def folders(home: Home) -> Iterator[Finding]:
    for folder in (home.data, home.workspaces, home.config):
        if folder.exists() and not os.access(folder, os.W_OK):
            yield Finding("home", "failure", f"{folder} is read-only. Let this user write to it.")
    if (free := shutil.disk_usage(home.data).free) < LOW_BYTES:
        detail = f"Only {free >> 20} MB are free for {home.data}. Make room, or writes will fail."
        yield Finding("disk", "warning" if free >> 20 else "failure", detail)
    for path in (home.operator_key, home.database):
        yield from _private(path)


def profiles(profiles: Profiles) -> Iterator[Finding]:
    entries = profiles.entries()
    if sound := [name for name, entry in entries.items() if entry.profile]:
        yield Finding("profiles", "ok", ", ".join(sound))
    if not entries:
        yield Finding("profiles", "warning", "There is none. 'toolcrib init' writes the starters.")
    for name, entry in entries.items():
        if entry.fault:
            yield Finding(f"profile {name}", "failure", entry.fault)
        yield from (Finding(f"profile {name}", "warning", each) for each in entry.warnings)


def settings(service: Service) -> Iterator[Finding]:
    file, tools = service.settings, service.registry.tools.values()
    document = file.document()
    parts = [(model, [name]) for name, model in SECTIONS.items()]
    parts += [(tool.settings_model, ["tool_config", tool.name]) for tool in tools]
    found = []
    for model, where in parts:
        try:
            document.section(model, *where)
        except ToolcribError as error:
            found.append(Finding("settings", "failure", str(error)))
    # Unknown keys are kept for other programs, so only a near miss is worth a word.
    known = {
        (): [where[0] for where in service.sections()],
        ("tool_config",): [tool.name for tool in tools],
        **{tuple(where): list(getattr(model, "model_fields", ())) for model, where in parts},
    }
    for under, names in known.items():
        value = document.data
        for step in under:
            value = inner if isinstance(inner := value.get(step), dict) else {}
        for key in value:
            if key not in names and (meant := nearest(key, names, cutoff=0.8)):
                slip = f"'{key}' is ignored. Did you mean '{meant}'?"
                fault = document.source.fault([*under, key], slip)
                found.append(Finding("settings", "warning", str(fault)))
    if mask(document.data) != document.data:
        found += _private(file.path)
    state = "is sound" if file.path.exists() else "is not there, so the defaults hold"
    yield from found or [Finding("settings", "ok", f"{NAME} {state}.")]


def database(database: Database) -> Finding:
    """An older format is left as it is, so that it can still be backed up before the upgrade."""
    try:
        with database.snapshot() as db:
            fault, found = dump.damage(db), revision(db)
    except Unavailable as error:
        if not re.search("malformed|not a database", str(error)):
            raise
        fault = "SQLite cannot read it"
    if fault:
        return Finding("database", "failure", f"It is damaged ({fault}). Restore a backup.")
    if found in revisions()[:-1]:
        detail = f"It has the older format {found}. Back it up; 'toolcrib serve' then migrates it."
        return Finding("database", "warning", detail)
    migrate(database)
    with database.transaction() as db:
        megabytes = figures.size(db) / 1e6
    return Finding("database", "ok", f"{database.kind}, {megabytes:,.1f} MB.")


def other_homes(home: Home, database: Database) -> Iterator[Finding]:
    with database.snapshot() as db:
        running = replicas.running(db)
    if running and (problem := replicas.difference(replicas.digests_of(home), running)):
        yield Finding("replicas", "failure", problem)


async def notify(file: SettingsFile, send: bool) -> list[Finding]:
    if (target := file.section(webhook.Notify, "notify")).webhook_url is None:
        if send:
            return [Finding("webhook", "failure", f"Set notify.webhook_url in {NAME}.")]
        return []
    if not send:
        return [Finding("webhook", "ok", "It is set. --test-webhook posts a message to it.")]
    async with webhook.connection() as client:
        notice = {"text": "A test from toolcrib doctor", "event": "test"}
        await webhook.post(client, target, notice, public_url=None)
    return [Finding("webhook", "ok", "It took a test message.")]


def _private(path: Path) -> Iterator[Finding]:
    if path.exists() and path.stat().st_mode & 0o004:
        why = f"Any user can read {path}, which is a place for secrets."
        yield Finding("secrets", "warning", f"{why} Run: chmod 600 {path}")
