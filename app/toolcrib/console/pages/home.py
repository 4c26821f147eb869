"""The home and settings pages, to which features add panels."""

import asyncio
from contextlib import suppress

from fastapi import Response

from toolcrib.console import store
from toolcrib.console.chart import Chart, Period
from toolcrib.console.render import base_of, render
from toolcrib.console.visit import Pages, TheApproversVisit, TheConsoleRequest, redirect
from toolcrib.core import times
from toolcrib.core.errors import ConfigError
from toolcrib.service import Service

pages = Pages()
router = pages.router


@router.get("")
@router.get("/")
async def home(visit: TheApproversVisit, period: Period = "day") -> Response:
    if not visit.is_operator:
        return redirect(visit.request, f"{base_of(visit.request)}/approvals")
    chart = Chart(period, times.now())
    chart.add(await visit.service.db.read(store.outcomes, chart.since))
    return await visit.show(
        "home",
        chart=chart,
        tiles=await visit.panels("tiles"),
        waiting=[panel for panel in await visit.panels("waiting") if panel.strip()],
        faults=await _faults(visit.service),
    )


@router.get("/pulse")
async def pulse(visit: TheApproversVisit) -> Response:
    """The navigation with its counts, which static pages poll every two seconds."""
    return render(visit.request, "pages", visit=visit, counts=await visit.counts())


@router.get("/settings")
async def settings(visit: TheConsoleRequest) -> Response:
    faults = _settings_faults(visit.service)
    return await visit.show("settings", panels=await visit.panels("settings"), faults=faults)


async def _faults(service: Service) -> list[str]:
    found = [entry.fault for entry in service.profiles.entries().values() if entry.fault]
    found += _settings_faults(service)
    for source in service.registry.sources:
        with suppress(TimeoutError):  # a mounted server is still starting
            findings = await asyncio.wait_for(source.diagnose(), 0.05)
            failed = (each for each in findings if each.level == "failure")
            found += [f"{e.subject}: {e.detail}" for e in failed if e.detail not in found]
    return found


def _settings_faults(service: Service) -> list[str]:
    found = []
    for where, model in service.sections().items():
        try:
            service.settings.section(model, *where)
        except ConfigError as error:
            found.append(str(error))
    return list(dict.fromkeys(found))
