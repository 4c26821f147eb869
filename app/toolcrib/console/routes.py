"""The console's own pages, and those that features add."""

from collections.abc import Sequence

from fastapi import APIRouter, FastAPI

from toolcrib.console.pages import approvals, calls, home, login, profiles
from toolcrib.console.request import Pages
from toolcrib.core.errors import RequestError

_fallback = Pages()


@_fallback.router.get("/{path:path}")
async def no_such_page() -> None:
    raise RequestError(404, "NOT_FOUND", "The console has no such page.")


def add_console(app: FastAPI, features: Sequence[Pages]) -> None:
    own = (login, home, approvals, calls, profiles)
    app.state.pages = [*(module.pages for module in own), *features]
    router = APIRouter(include_in_schema=False)
    for pages in (*app.state.pages, _fallback):
        router.include_router(pages.router, prefix="/console")
    app.include_router(router)
