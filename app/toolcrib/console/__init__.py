"""The operator's pages. They show what the operator's routes return, and act through them."""

from fastapi import APIRouter

from toolcrib.console.pages import approvals, door, home, inbox, profiles, records, settings

router = APIRouter(include_in_schema=False)
for part in (door, home, approvals, inbox, records, profiles, settings):
    router.include_router(part.router, prefix="/console")
