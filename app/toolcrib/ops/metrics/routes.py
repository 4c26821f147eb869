"""`GET /metrics`: the whole service's figures, in Prometheus's terms."""

import asyncio
from contextlib import suppress
from importlib.metadata import version
from types import SimpleNamespace

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily as Gauge

from toolcrib.api.access import BEARER, TheIdentity, TheService
from toolcrib.api.replies import FAILURES
from toolcrib.core.errors import RequestError, Unavailable
from toolcrib.ops.metrics import store

router = APIRouter(tags=["Health"], dependencies=[BEARER])


@router.get("/metrics", responses={**FAILURES, 200: {"content": {"text/plain": {}}}})
async def metrics(service: TheService, caller: TheIdentity) -> PlainTextResponse:
    """For all workers and replicas together, in Prometheus's text format."""
    if caller.kind not in ("operator", "metrics"):
        raise RequestError(403, "FORBIDDEN", "This needs the key of 'keys create --metrics'.")
    profiles, stored = await asyncio.to_thread(service.profiles.entries), None
    await service.pipeline.log.caught_up()
    with suppress(Unavailable):  # its series are then absent, since zeros would mislead
        stored = await service.db.read(store.read, list(profiles))
    faults = sum(entry.profile is None for entry in profiles.values())
    can_write = await service.write_probe.succeeds()
    info = Gauge("toolcrib_info", "The release that answered.", labels=["version"])
    info.add_metric([version("toolcrib")], 1)
    gauges = [
        info,
        Gauge("toolcrib_broken_profiles", "Profiles that answer 503.", faults),
        Gauge("toolcrib_database_up", "Whether it can be read.", stored is not None),
        Gauge("toolcrib_database_writable", "By the worker that answered.", can_write),
    ]
    collector = SimpleNamespace(collect=lambda: [*gauges, *(stored or ())])
    text = await asyncio.to_thread(generate_latest, collector)
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")
