"""The console's routes: logging in and out, its own pages, and those that features add."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import FileResponse

from toolcrib.api.access import TheService
from toolcrib.auth import audit, keys
from toolcrib.calls import rates
from toolcrib.console import store
from toolcrib.console.pages import calls, home, profiles
from toolcrib.console.render import base_of, render
from toolcrib.console.request import (
    MAY_LOG_IN,
    SESSION,
    AnyonesRequest,
    Pages,
    form_of,
    redirect,
    set_cookie,
)
from toolcrib.core.caller import Owner
from toolcrib.core.errors import RequestError

pages = Pages()
router = pages.router

WRONG_KEYS_A_MINUTE = 10
FORM_BYTES = 64 * 1024
SESSION_SECONDS = 14 * 86_400
STATIC = Path(__file__).with_name("static")


@router.get("/static/{name}")
async def static(name: Literal["console.css", "console.js", "icon.svg"]) -> Response:
    return FileResponse(STATIC / name, headers={"Cache-Control": "max-age=3600"})


@router.get("/login")
async def login_page(request: Request, service: TheService, next: str = "") -> Response:
    return redirect(request, next) if service.no_auth else render(request, "login", next=next)


@router.post("/login")
async def log_in(request: Request, service: TheService) -> Response:
    form = await form_of(request, FORM_BYTES)
    digest, next = keys.hashed(form.get("key", "").strip()), form.get("next", "")
    address = Owner(".login", request.client.host if request.client else None)
    if wait := await service.db.write(rates.admit, address, 1, WRONG_KEYS_A_MINUTE, trial=True):
        problem = f"Too many wrong keys. Try again in {math.ceil(wait)} seconds."
        return render(request, "login", 429, next=next, problem=problem)
    holder = await service.keyring.holder(digest)
    if holder is None or holder.kind not in MAY_LOG_IN:
        await service.db.write(rates.admit, address, 1, WRONG_KEYS_A_MINUTE)
        what = f"is a {holder.kind} key" if holder else "is unknown, or was revoked"
        problem = f"This key {what}. The console needs an operator, approver or auditor key."
        return render(request, "login", 403 if holder else 401, next=next, problem=problem)
    begin = audit.recorded(store.begin_session, holder, "login.began", "console")
    cookie = await service.db.write(begin, digest, SESSION_SECONDS)
    response = redirect(request, next)
    set_cookie(request, response, SESSION, cookie, SESSION_SECONDS)
    return response


@router.post("/logout")
async def log_out(request: Request, console: AnyonesRequest) -> Response:
    await console.service.db.write(store.end_session, request.cookies.get(SESSION, ""))
    response = redirect(request, f"{base_of(request)}/login")
    set_cookie(request, response, SESSION, "", 0)
    return response


async def no_such_page() -> None:
    raise RequestError(404, "NOT_FOUND", "The console has no such page.")


def add_console(app: FastAPI, features: Sequence[Pages]) -> None:
    app.state.pages = [pages, home.pages, calls.pages, profiles.pages, *features]
    last = Pages()
    last.router.add_api_route("/{path:path}", no_such_page)
    console = APIRouter(include_in_schema=False)
    for part in (*app.state.pages, last):
        console.include_router(part.router, prefix="/console")
    app.include_router(console)
