"""The overviews: home and settings, to which features add panels, and the tools' states."""

import asyncio
from itertools import islice
from typing import Any

from fastapi import Response

from toolcrib.console import store
from toolcrib.console.chart import Chart, Period
from toolcrib.console.render import base_of, render
from toolcrib.console.request import AnyonesRequest, Pages, TheOperatorsRequest, redirect
from toolcrib.core import times
from toolcrib.core.errors import ConfigError
from toolcrib.db.rows import Rows
from toolcrib.service import Service
from toolcrib.sources import store as pins
from toolcrib.sources.mounts import Mounts
from toolcrib.sources.pins import difference
from toolcrib.sources.python import OwnTools

pages = Pages()
router = pages.router


@router.get("")
@router.get("/")
async def home(console: AnyonesRequest, period: Period = "day") -> Response:
    if not console.is_operator:
        first = "calls" if console.reads_log else "approvals"
        return redirect(console.request, f"{base_of(console.request)}/{first}")
    chart = Chart(period, times.now())
    chart.add(await console.service.db.read(store.outcomes, chart.since))
    return await console.show(
        "home",
        chart=chart,
        tiles=await console.panels("tiles"),
        waiting=[panel for panel in await console.panels("waiting") if panel.strip()],
        faults=await _faults(console.service),
    )


@router.get("/pulse")
async def pulse(console: AnyonesRequest) -> Response:
    """The navigation with its counts, which static pages poll every two seconds."""
    return render(console.request, "pages", console=console, counts=await console.counts())


@router.get("/settings")
async def settings(console: TheOperatorsRequest) -> Response:
    faults = _settings_faults(console.service)
    return await console.show("settings", panels=await console.panels("settings"), faults=faults)


@router.get("/tools")
async def tools(console: TheOperatorsRequest) -> Response:
    service = console.service
    mounts, seen = service.part(Mounts), await service.db.read(pins.everything)
    return await console.show(
        "tools",
        mounts=await asyncio.to_thread(mounts.states),
        changes=await asyncio.to_thread(_changes, mounts, seen),
        own=service.part(OwnTools).findings,
        faults=_settings_faults(service),
    )


def _changes(mounts: Mounts, seen: Rows) -> dict[str, dict[str, Any]]:
    """For each mount, how its tools differ from their pins, or else how they last changed."""
    found = {}
    for row in seen:
        pinned = mounts.lock_file.of(row.mount) or None
        before = row.before if pinned in (None, row.tools) else pinned
        if before is not None:
            tools = list(islice(difference(before, row.tools), 100))
            at = None if before is pinned else times.iso(row.changed_at)
            found[row.mount] = {"at": at, "tools": tools}
    return found


async def _faults(service: Service) -> list[str]:
    found = [entry.fault for entry in service.profiles.entries().values() if entry.fault]
    found += _settings_faults(service)
    mounts, seen = service.part(Mounts), await service.db.read(pins.everything)
    changes = await asyncio.to_thread(_changes, mounts, seen)
    for name, kind, _, fault, *_ in await asyncio.to_thread(mounts.states):
        if fault and fault not in found:
            found.append(f"{kind} {name}: {fault}")
        elif name in changes and not changes[name]["at"]:
            found.append(f"{kind} {name}: Its tools differ from their pins. See Tools.")
    own = service.part(OwnTools).findings
    return found + [f"{each.subject}: {each.detail}" for each in own if each.level == "failure"]


def _settings_faults(service: Service) -> list[str]:
    try:
        return service.settings.document().faults()
    except ConfigError as error:
        return [str(error)]
