"""The settings file. Secrets go in and never come out."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Body

from toolcrib.api.access import TheOperator, TheService
from toolcrib.api.operator.requests import JsonRoute
from toolcrib.auth import audit
from toolcrib.auth.identity import Identity
from toolcrib.core import settings_editor
from toolcrib.core.settings_editor import Data, mask, merge, unmask
from toolcrib.service import Service

router = APIRouter(route_class=JsonRoute)

PATCH = {"retention": {"calls_days": 30}}


async def save(service: Service, operator: Identity, change: Callable[[Data], None]) -> None:
    if changed := await settings_editor.save(service.settings, change):
        await service.db.write(audit.record, operator, "settings.changed", to=changed)


@router.get("/settings")
async def get_settings(service: TheService) -> Data:
    """The file as it is, with `[redacted]` for each secret."""
    shown: Data = mask(service.settings.document(now=True).data)
    return shown


@router.patch("/settings")
async def patch_settings(
    service: TheService, patch: Annotated[Data, Body(examples=[PATCH])], operator: TheOperator
) -> Data:
    """A JSON Merge Patch: `null` removes a key. A secret sent back as it was shown is kept."""
    await save(service, operator, lambda data: merge(data, unmask(patch, data)))
    return await get_settings(service)
