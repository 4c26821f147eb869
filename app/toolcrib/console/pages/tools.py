"""The mounted servers and APIs, and how each is doing."""

import asyncio

from fastapi import Response

from toolcrib.console.request import Pages, TheOperatorsRequest
from toolcrib.sources.mounts import Mounts
from toolcrib.sources.python import OwnTools

pages = Pages()


@pages.router.get("/tools")
async def tools(console: TheOperatorsRequest) -> Response:
    service = console.service
    mounts = [(each.kind, each) for each in await asyncio.to_thread(service.part(Mounts).states)]
    return await console.show("tools", mounts=mounts, own=service.part(OwnTools).findings)
