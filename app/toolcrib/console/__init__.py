"""The operator's pages. They show what the operator's routes return, and act through them."""

from collections.abc import Iterable

from fastapi import APIRouter

from toolcrib.console.pages import approvals, home, login, profiles, records, settings


def console_router(features: Iterable[APIRouter]) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    own = (part.router for part in (login, home, approvals, records, profiles, settings))
    for pages in (*own, *features):
        router.include_router(pages, prefix="/console")
    return router
