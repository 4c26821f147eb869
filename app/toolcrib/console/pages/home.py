"""What waits for the operator, and how the calls went."""

import asyncio
from contextlib import suppress

from fastapi import Response

from toolcrib.api.replies import Json
from toolcrib.console import store as overview
from toolcrib.console.chart import Chart, Period
from toolcrib.console.visit import TheVisit, page_router
from toolcrib.core import times
from toolcrib.core.errors import ConfigError
from toolcrib.features.inbox import operator_actions as inbox_actions
from toolcrib.features.tasks import operator_actions as task_actions
from toolcrib.service import Service
from toolcrib.sources.python import OwnTools

router = page_router()

SHOWN = 4


@router.get("")
@router.get("/")
async def home(visit: TheVisit, period: Period = "day") -> Response:
    db, chart = visit.service.db, Chart(period, times.now())
    chart.add(await db.read(overview.outcomes, chart.since))
    queues = await db.read(task_actions.queues)
    return await visit.show(
        "home",
        chart=chart,
        held=[entry.view() for entry in await db.read(overview.longest_held, SHOWN)],
        unread=(await db.read(inbox_actions.inbox, None, SHOWN, None, "unread")).items,
        failed=sum(queue.get("failed", 0) for queue in queues.values()),
        pending=sum(queue.get("pending", 0) for queue in queues.values()),
        faults=await _faults(visit.service),
    )


@router.get("/pulse")
async def pulse(visit: TheVisit) -> Response:
    """Open pages ask for this every two seconds."""
    return Json(await visit.service.db.read(overview.pulse), headers={"Cache-Control": "no-store"})


async def _faults(service: Service) -> list[str]:
    found = [entry.fault for entry in service.profiles.entries().values() if entry.fault]
    found += settings_faults(service)
    tools = service.part(OwnTools).findings
    with suppress(TimeoutError):  # a mounted server is still starting
        tools = await asyncio.wait_for(service.registry.diagnose(), 0.1)
    failed = (each for each in tools if each.level == "failure" and each.detail not in found)
    return found + [f"{each.subject}: {each.detail}" for each in failed]


def settings_faults(service: Service) -> list[str]:
    found = []
    for where, model in service.sections().items():
        try:
            service.settings.section(model, *where)
        except ConfigError as error:
            found.append(str(error))
    return list(dict.fromkeys(found))
