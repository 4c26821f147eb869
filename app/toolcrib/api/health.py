"""Probes. They need no key, so they give no details."""

from fastapi import APIRouter

from toolcrib.api.access import TheService
from toolcrib.api.replies import FAILURES
from toolcrib.core.errors import Unavailable

router = APIRouter(tags=["Health"], responses=FAILURES)


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@router.head("/readyz", include_in_schema=False)
@router.get("/readyz")
async def ready(service: TheService) -> dict[str, str]:
    """Whether this worker can write to the database."""
    if not await service.write_probe.succeeds():
        raise Unavailable("Not ready.")
    return {"status": "ok"}
