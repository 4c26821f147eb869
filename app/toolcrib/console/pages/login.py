"""Logging in and out, and the files that the login page needs."""

from pathlib import Path
from typing import Literal

from fastapi import Request, Response
from fastapi.responses import FileResponse

from toolcrib.api.access import TheService
from toolcrib.auth import keys, sessions
from toolcrib.console.render import base_of, render
from toolcrib.console.visit import SESSION, TheVisit, form_of, page_router, redirect, set_cookie

router = page_router()

SESSION_SECONDS = 14 * 86_400
STATIC = Path(__file__).parents[1] / "static"


@router.get("/static/{name}")
async def static(name: Literal["console.css", "console.js", "icon.svg"]) -> Response:
    return FileResponse(STATIC / name, headers={"Cache-Control": "max-age=3600"})


@router.get("/login")
async def login_page(request: Request, service: TheService, next: str = "") -> Response:
    return redirect(request, next) if service.no_auth else render(request, "login", next=next)


@router.post("/login")
async def log_in(request: Request, service: TheService) -> Response:
    form = await form_of(request)
    digest, next = keys.hashed(form.get("key", "").strip()), form.get("next", "")
    holder = await service.keyring.holder(digest)
    if holder is None or holder.kind != "operator":
        what = f"is a {holder.kind} key" if holder else "is unknown, or was revoked"
        problem = f"This key {what}. The console needs an operator key."
        return render(request, "login", 403 if holder else 401, next=next, problem=problem)
    cookie = await service.db.write(sessions.begin, digest, SESSION_SECONDS)
    response = redirect(request, next)
    set_cookie(request, response, SESSION, cookie, SESSION_SECONDS)
    return response


@router.post("/logout")
async def log_out(request: Request, visit: TheVisit) -> Response:
    await visit.service.db.write(sessions.end, request.cookies.get(SESSION, ""))
    response = redirect(request, f"{base_of(request)}/login")
    set_cookie(request, response, SESSION, "", 0)
    return response
