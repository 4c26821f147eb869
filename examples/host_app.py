"""Toolcrib inside your own FastAPI application, behind its login, middleware and tracing.

uvicorn examples.host_app:app
"""

import os
import secrets
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor

import toolcrib


def authenticate(request: Request) -> toolcrib.Caller | None:
    """Your own login goes here. With None, Toolcrib asks for one of its keys."""
    session = request.headers.get("x-session", "")
    if secrets.compare_digest(session.encode(), os.environ["DEMO_SESSION"].encode()):
        return toolcrib.Caller("assistant", user="demo")
    return None


tools = toolcrib.create_app(authenticate=authenticate)


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with tools.router.lifespan_context(tools):
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/agents", tools)
FastAPIInstrumentor.instrument_app(app)


@app.middleware("http")
async def require_tenant(request: Request, call_next):
    if "x-tenant" not in request.headers:
        return JSONResponse({"detail": "Send X-Tenant."}, 403)
    return await call_next(request)
