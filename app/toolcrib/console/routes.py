"""The console's own pages, and those that features add."""

from collections.abc import Sequence

from fastapi import APIRouter, FastAPI

from toolcrib.console.pages import approvals, calls, home, login, profiles, tools
from toolcrib.console.request import Pages


def add_console(app: FastAPI, features: Sequence[Pages]) -> None:
    own = (login, home, approvals, calls, profiles, tools)
    app.state.pages = [*(module.pages for module in own), *features]
    router = APIRouter(include_in_schema=False)
    for pages in app.state.pages:
        router.include_router(pages.router, prefix="/console")
    app.include_router(router)
