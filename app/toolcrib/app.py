"""The FastAPI application, and the one place that lists the features."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI

from toolcrib.api import application, calls, health, mcp, slack, tools
from toolcrib.api.access import Authenticate
from toolcrib.api.docs import add_docs
from toolcrib.api.gate import Gate
from toolcrib.api.oauth import routes as oauth_routes
from toolcrib.api.operator import operator_router
from toolcrib.api.replies import Json, answer_failures
from toolcrib.calls.registry import ToolSource
from toolcrib.console.routes import add_console
from toolcrib.core.home import Home
from toolcrib.documents.reader import Reader
from toolcrib.features.continuation.tool import ContinuationUpdateTool
from toolcrib.features.directives.sections import Directives
from toolcrib.features.directives.tool import DirectivesTool
from toolcrib.features.echo import EchoTool
from toolcrib.features.email import routes as email_routes
from toolcrib.features.email.tool import EmailTool
from toolcrib.features.inbox import routes as inbox_routes
from toolcrib.features.inbox import store as inbox
from toolcrib.features.inbox.tool import CreatorInboxTool
from toolcrib.features.memory import routes as memory_routes
from toolcrib.features.memory.folders import Folders
from toolcrib.features.memory.tool import MemoryTool
from toolcrib.features.runtime_info.tool import RuntimeInfoTool
from toolcrib.features.scripts.tool import RunScriptTool
from toolcrib.features.tasks import routes as task_routes
from toolcrib.features.tasks.tool import TaskInboxTool
from toolcrib.features.web import pages as web_pages
from toolcrib.features.web.browser import Browser
from toolcrib.features.web.settings import address_guard
from toolcrib.features.web.tool import WebSearchTool
from toolcrib.features.workspace import file_tools, transfer_routes
from toolcrib.features.workspace.bash import BashTool
from toolcrib.features.workspace.jobs import BashJobTool
from toolcrib.features.workspace.policy import Workspaces
from toolcrib.features.workspace.saved_results import SavedResults
from toolcrib.features.workspace.search import SearchFilesTool
from toolcrib.features.workspace.skills import ReadSkillsTool
from toolcrib.ops.legacy import routes as legacy_routes
from toolcrib.ops.metrics import routes as metrics_routes
from toolcrib.ops.replicas import comparing_homes
from toolcrib.ops.users import pages as user_pages
from toolcrib.ops.users import routes as user_routes
from toolcrib.search.models import Models
from toolcrib.search.texts import TextSearch
from toolcrib.service import Service
from toolcrib.sources.deferred import Deferred
from toolcrib.sources.mcp.programs import Programs
from toolcrib.sources.mounts import Mounts
from toolcrib.sources.python import OwnTools
from toolcrib.toolkit.tool import Tool

AGENT_ROUTES = [
    calls.router,
    application.router,
    oauth_routes.router,
    slack.router,
    tools.router,
    transfer_routes.router,
    health.router,
    metrics_routes.router,
]
OPERATOR_ROUTES = [
    inbox_routes.router,
    task_routes.router,
    memory_routes.router,
    email_routes.router,
    legacy_routes.router,
    user_routes.router,
]
PAGES = [
    inbox_routes.pages,
    task_routes.pages,
    memory_routes.pages,
    user_pages.pages,
    email_routes.pages,
    web_pages.pages,
]


def create_app(
    home: str | os.PathLike[str] | None = None, *, authenticate: Authenticate | None = None
) -> FastAPI:
    """Toolcrib as an application to serve, or to mount in another.

    `authenticate(request)` returns a `Caller`, or None to fall back on keys. A host that mounts
    the application must enter `app.router.lifespan_context(app)`.
    """
    found = Home.find(None if home is None else Path(home))
    found.start()
    return app_for(create_service(found), authenticate=authenticate)


def create_service(home: Home, *, no_auth: bool = False) -> Service:
    """The kernel, with every source of tools. Profiles list their tools in this order."""
    service = Service(home, no_auth=no_auth)
    db, settings, profiles = service.db, service.settings, service.profiles
    models = Models(home, settings)
    texts = TextSearch(models)
    workspaces = Workspaces(home)
    service.pipeline.workspaces = SavedResults(workspaces)
    reader, guard = Reader(), partial(address_guard, settings)
    web = WebSearchTool(reader, Browser(lambda: workspaces.settings(), workspaces.hidden))
    bash = BashTool(service, workspaces, guard)
    builtin: list[Tool[Any]] = [
        EchoTool(),
        TaskInboxTool(db, profiles, service.pipeline, tell_operator=inbox.send),
        ContinuationUpdateTool(home, db),
        MemoryTool(db, models, Folders(db, home, profiles, reader)),
        DirectivesTool(Directives(home), texts, profiles),
        RuntimeInfoTool(db, sandbox=bash.sandbox_name),
        CreatorInboxTool(db),
        web,
        EmailTool(db, service.vault, reader, workspaces),
        bash,
        BashJobTool(home),
        file_tools.ListFilesTool(workspaces),
        file_tools.ReadFileTool(workspaces, reader),
        file_tools.WriteFileTool(workspaces),
        file_tools.EditFileTool(workspaces),
        SearchFilesTool(workspaces, reader),
        ReadSkillsTool(workspaces, texts),
        RunScriptTool(service),
    ]
    service.registry.register(ToolSource(builtin))
    service.registry.register(OwnTools(home.tools, settings, builtin))
    programs = Programs(home, workspaces, guard)
    mounts = Mounts(home, settings, profiles, db, service.registry, service.vault, programs)
    service.registry.register(mounts)
    service.registry.register(Deferred(service.registry, texts))
    return service


def app_for(
    service: Service, *, authenticate: Authenticate | None = None, root_path: str = ""
) -> FastAPI:
    mcp_endpoint = mcp.McpEndpoint(service)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with (
            service.running(),
            comparing_homes(service.home, service.db),
            mcp_endpoint.running(),
        ):
            yield

    app = FastAPI(
        title="Toolcrib",
        summary="Tools for LLM agents: only those that a profile allows, every call on record.",
        version=version("toolcrib"),
        lifespan=lifespan,
        default_response_class=Json,
        generate_unique_id_function=lambda route: route.name,
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.service = service
    app.state.authenticate = authenticate
    app.add_middleware(Gate, service, root_path)
    answer_failures(app)
    calls.add_call_route(app)
    for path in mcp.PATHS:
        app.add_route(path, mcp_endpoint, include_in_schema=False)  # type: ignore[arg-type]
    for router in (*AGENT_ROUTES, operator_router(OPERATOR_ROUTES)):
        app.include_router(router)
    add_console(app, PAGES)
    add_docs(app)
    return app
