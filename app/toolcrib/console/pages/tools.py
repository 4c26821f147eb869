"""The mounted servers and APIs, and how each is doing."""

from fastapi import Response

from toolcrib.console.visit import Pages, TheConsoleRequest
from toolcrib.sources.mount_source import MountSource
from toolcrib.sources.python import OwnTools

pages = Pages()


@pages.router.get("/tools")
async def tools(visit: TheConsoleRequest) -> Response:
    service = visit.service
    sources = [each for each in service.registry.sources if isinstance(each, MountSource)]
    mounts = [(each.kind, state) for each in sources for state in each.states()]
    return await visit.show("tools", mounts=mounts, own=service.part(OwnTools).findings)
