"""The settings file. Secrets go in and never come out."""

from typing import Annotated

from fastapi import APIRouter, Body

from toolcrib.api.access import TheService
from toolcrib.api.operator.requests import JsonRoute
from toolcrib.core.settings_editor import Data, SettingsEditor
from toolcrib.service import Service

router = APIRouter(route_class=JsonRoute)

PATCH = {"retention": {"calls_days": 30}}


def editor(service: Service) -> SettingsEditor:
    return SettingsEditor(service.settings, service.sections())


@router.get("/settings")
async def get_settings(service: TheService) -> Data:
    """The file as it is, with `[redacted]` for each secret."""
    return editor(service).shown()


@router.patch("/settings")
async def patch_settings(
    service: TheService, patch: Annotated[Data, Body(examples=[PATCH])]
) -> Data:
    """A JSON Merge Patch: `null` removes a key. A secret sent back as it was shown is kept."""
    await editor(service).patch(patch)
    return editor(service).shown()
