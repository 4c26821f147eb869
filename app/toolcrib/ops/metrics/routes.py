"""`GET /metrics`."""

import asyncio
from contextlib import suppress

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse

from toolcrib.api.access import BEARER, TheIdentity, TheService
from toolcrib.api.replies import FAILURES
from toolcrib.core.errors import RequestError, Unavailable
from toolcrib.ops.metrics import store

router = APIRouter(tags=["Health"], dependencies=[BEARER])


@router.get("/metrics", responses={**FAILURES, 200: {"content": {"text/plain": {}}}})
async def metrics(service: TheService, caller: TheIdentity) -> PlainTextResponse:
    """For all workers and replicas together, in Prometheus's text format."""
    from toolcrib.ops.metrics.collector import Metrics

    if caller.kind not in ("operator", "metrics"):
        raise RequestError(403, "FORBIDDEN", "This needs the key of 'keys create --metrics'.")
    profiles, found = await asyncio.to_thread(service.profiles.entries), None
    await service.pipeline.log.caught_up()
    with suppress(Unavailable):
        found = await service.db.read(store.read, list(profiles))
    text = await asyncio.to_thread(Metrics(profiles, found).as_text)
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")
