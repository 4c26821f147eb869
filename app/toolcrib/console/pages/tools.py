"""The mounted servers and APIs, and how each is doing."""

from fastapi import Response

from toolcrib.console.request import Pages, TheOperatorsRequest
from toolcrib.sources.mount_source import MountSource
from toolcrib.sources.python import OwnTools

pages = Pages()


@pages.router.get("/tools")
async def tools(console: TheOperatorsRequest) -> Response:
    service = console.service
    sources = [each for each in service.registry.sources if isinstance(each, MountSource)]
    mounts = [(each.kind, state) for each in sources for state in each.states()]
    return await console.show("tools", mounts=mounts, own=service.part(OwnTools).findings)
