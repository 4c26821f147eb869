"""The operator's pages. They show what the operator's routes return, and act through them."""

from fastapi import APIRouter

from toolcrib.console.pages import approvals, home, profiles, records, settings
from toolcrib.console.pages import login as door
from toolcrib.features.inbox import pages as inbox

router = APIRouter(include_in_schema=False)
for part in (door, home, approvals, inbox, records, profiles, settings):
    router.include_router(part.router, prefix="/console")
